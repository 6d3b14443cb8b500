// Package moduletest has no code. Its tests judge the module as a whole: which
// package imports which, whether the manual shows every public name and has working
// links and programs, and how it serves a module that depends on it.
package moduletest
