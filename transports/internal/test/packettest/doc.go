// Package packettest checks the packets of rc and ud against the recordings of the wire format.
package packettest
