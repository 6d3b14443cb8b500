package group_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A spy notes whether a wire ever sends the start of the first call's data.
type spy struct {
	softroce.Wire
	saw *atomic.Bool
}

func (s spy) Send(now cc.Time, b *softroce.Batch) error {
	if bytes.Contains(b.Join(nil), content(1, 32)) {
		s.saw.Store(true)
	}
	return s.Wire.Send(now, b)
}

func TestTLSSealsEveryMode(t *testing.T) {
	t.Parallel()
	client, server := certs.New().Mutual()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		each(t, []bool{true, false}, func(t *testing.T, sealed bool) {
			serverOpts, groupOpts := []rpc.ServerOption{rpc.TLS(server)}, []rpc.GroupOption{rpc.TLS(client)}
			if !sealed {
				serverOpts, groupOpts = append(serverOpts, rpc.ClearData()), append(groupOpts, rpc.ClearData())
			}
			var saw atomic.Bool
			spying := rpc.Transports((&auto.Devices{Wire: func(w softroce.Wire) softroce.Wire { return spy{w, &saw} }}).Transport("rc"))
			r := newRig(t, 3, serverOpts...).dial(mode, append(groupOpts, spying)...)
			r.replicas[0].setHook(func(ctx context.Context, _ view) error {
				p, _ := peer.FromContext(ctx)
				if info, _ := p.AuthInfo.(credentials.TLSInfo); !slices.Equal(info.State.PeerCertificates[0].DNSNames, []string{"client"}) {
					return errors.New("the handler does not see the sender's certificate")
				}
				return nil
			})
			r.call(100 * kib)
			for _, size := range sizes {
				r.call(size)
			}
			r.wantAll()
			if s := r.group.Status(); saw.Load() != (!sealed && mode != mcast.Chain) || s.Mode != mode {
				t.Errorf("plaintext on the wire: %v; the group is %+v", saw.Load(), s)
			}
		})
	})
}

func TestTLSCatchesAnAlteredFeed(t *testing.T) {
	t.Parallel()
	client, server := certs.New().Mutual()
	each(t, packetModes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 2, rpc.TLS(server))
		m, meddling := r.meddle()
		r.dial(mode, meddling, rpc.TLS(client)).wantDamageCaught(m)
	})
}

func TestTLSRefusesStrangers(t *testing.T) {
	t.Parallel()
	client, server := certs.New().Mutual()
	stranger, _ := certs.New().Mutual()
	r := newRig(t, 2, rpc.TLS(server))
	r.dial(mcast.FanOut, named, rpc.TLS(client))
	for _, option := range []rpc.GroupOption{steady, rpc.TLS(stranger), rpc.TLS(&tls.Config{RootCAs: client.RootCAs})} {
		_, err := rpc.DialGroup(r.ctx, r.Targets("rc"), named, option)
		wantCode(t, err, codes.Unavailable, "TLS")
	}
	r.call(1) // none of them has fenced the writer
}

// In a chain, the first member passes the forged call on as if it had made it.
func TestTLSKeepsAMemberFromPassingForTheSender(t *testing.T) {
	t.Parallel()
	client, server := certs.New().Mutual()
	each(t, sharedModes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 2, rpc.TLS(server)).dial(mode, rpc.TLS(client), rpc.ManualRejoin())
		r.Pause(0) // the forger, which would run its own call
		const flagBody, flagMethod = 1, 2
		body, err := serde.Marshal(&note{Id: 1})
		if err != nil {
			t.Fatal(err)
		}
		group.SenderOf(r.group).Forge(append([]byte{flagBody | flagMethod, byte(len(unary.Name))}, unary.Name...), body)
		if m := r.awaitMember(1, "upset", func(m mcast.MemberStatus) bool { return m.Cause != nil }); m.State == mcast.Down || !strings.Contains(m.Cause.Error(), "forged") {
			t.Errorf("the other member is %+v", m)
		}
		r.wantRan(1)
	})
}
