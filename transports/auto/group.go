package auto

import (
	"context"

	"github.com/verbatim-rpc/verbatim/internal/group"
	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/rc"
)

// DialGroup connects to a group's members, each as [Dial] does.
func DialGroup(ctx context.Context, targets []string, cfg Config, policy group.Policy) (*group.Sender, error) {
	return group.Dial(ctx, targets, group.Config{
		Policy: policy, Options: cfg.Options, Devices: cfg.devices(),
		Dial: func(ctx context.Context, target string) (transports.Conn, error) {
			t, err := ParseTarget(target, cfg)
			if err != nil {
				return nil, err
			}
			t.group = true
			return Dial(ctx, t)
		},
	})
}

func (c *Config) member(line transports.Conn) transports.Conn {
	return group.Member(line, c.Options, c.devices())
}

// devices are those of the transport rc, which tests replace.
func (c *Config) devices() *rdma.Devices {
	t, _ := c.transport("rc")
	own, _ := t.(rc.Transport)
	return own.Devices
}
