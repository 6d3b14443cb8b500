// Package wiretest checks set-up and calls against the recordings of the wire format.
package wiretest
