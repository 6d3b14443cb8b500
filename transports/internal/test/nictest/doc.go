// Package nictest tests whole calls on the fake NIC, which only this folder can import.
package nictest
