// Package moduletest has no code. Its tests judge the module as a whole: which
// package imports which, and how it serves a module that depends on it.
package moduletest
