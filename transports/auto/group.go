package auto

import "github.com/verbatim-rpc/verbatim/transports"

func (c *Config) member(line transports.Conn) transports.Conn { return line }
