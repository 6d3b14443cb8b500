// Package moduletest has no code. Its tests judge the module as a whole: which
// package imports which, what it promises users, and how it serves a module that
// depends on it.
package moduletest
