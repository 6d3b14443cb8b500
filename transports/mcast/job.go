package mcast

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/aggregate"
	"github.com/verbatim-rpc/verbatim/internal/aggregate/enrol"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports/mcast/internal/switchctl"
)

const defaultSlotMemory = 64 << 20

// jobs are those of package collective for which a switch adds.
type jobs struct {
	// name tells this switch from its parent's other children.
	name uint64

	mu   sync.Mutex
	byID map[uint64]*job
	// reserved is the memory that their slots may come to take.
	reserved int
}

// A job lasts while any of its ranks is connected, since one may still lack a result.
type job struct {
	id uint64
	// size counts all its ranks, and enrolled has those below this switch.
	size          int
	enrolled      map[int]bool
	children      []*child
	window, piece int
	conns         int
	reserved      int
	// open is closed when terms are set, and the children are in the order of their ranks.
	open  chan struct{}
	terms aggregate.Terms
}

// A child is a rank, or a lower switch with the lowest of its ranks.
type child struct {
	via  uint64
	rank int
	addr netip.Addr
}

// serveRank holds one rank's enrolment for as long as it, and the parent, hold their connections.
func (s *Switch) serveRank(conn net.Conn, r enrol.Request) error {
	if err := s.allow(tcpinfo.IP(conn.RemoteAddr())); err != nil {
		return err
	}
	j, c, err := s.enrol(&r, conn)
	if err != nil {
		return err
	}
	defer s.withdraw(j)
	ctx, cancel := context.WithCancel(s.life)
	defer cancel()
	s.workers.Go(func() {
		defer cancel()
		_, _ = io.CopyN(io.Discard, conn, switchctl.MaxBytes) // until installTimeout, or the connection's end
	})
	if s.cfg.Parent != "" {
		r.Via = s.jobs.name
		own := s.listener.Addr().(*net.TCPAddr)
		above, grant, err := enrol.Dial(ctx, s.cfg.Parent, &net.TCPAddr{IP: own.IP, Zone: own.Zone}, r)
		if err != nil {
			return fmt.Errorf("its parent at %s: %w", s.cfg.Parent, err)
		}
		s.workers.Go(func() {
			defer cancel()
			above.Hold(ctx)
		})
		s.jobs.mu.Lock()
		s.openJob(j, grant.Terms, above.Switch(), grant.Place)
		s.jobs.mu.Unlock()
	}
	select {
	case <-j.open:
	case <-ctx.Done():
		_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
		return errors.New("not every rank has reached the root of the switches; check that they form one tree")
	}
	_ = conn.SetDeadline(time.Time{})
	if err := json.NewEncoder(conn).Encode(enrol.Grant{Terms: j.terms, Place: slices.Index(j.children, c)}); err != nil {
		return err
	}
	s.cfg.Logger.Debug("switch: a rank was enrolled", "from", conn.RemoteAddr(), "rank", r.Rank, "ranks", r.Ranks, "slots", j.terms.Slots)
	<-ctx.Done()
	return nil
}

// enrol lowers the request to what this switch can take, and reserves memory for it.
func (s *Switch) enrol(r *enrol.Request, conn net.Conn) (*job, *child, error) {
	switch {
	case r.Ranks < 1 || r.Ranks > maxRoutes:
		return nil, nil, fmt.Errorf("a switch adds for between 1 and %d ranks, not %d", maxRoutes, r.Ranks)
	case r.Rank < 0 || r.Rank >= r.Ranks || r.Piece != enrol.MinPiece && r.Piece != enrol.MaxPiece || r.Window < enrol.MaxPiece:
		return nil, nil, errors.New("the request makes no sense")
	}
	// What all ranks send at once should fit in the socket, and a job should leave memory for others.
	share := min(int(s.backlog), s.cfg.SlotMemory/8) / r.Ranks
	r.Window, r.Piece = min(r.Window, enrol.MaxWindow, max(share, enrol.MaxPiece)), min(r.Piece, enrol.PieceFor(conn.LocalAddr()))

	s.jobs.mu.Lock()
	defer s.jobs.mu.Unlock()
	j := s.jobs.byID[r.Job]
	if j == nil {
		j = &job{id: r.Job, size: r.Ranks, enrolled: make(map[int]bool), window: r.Window, piece: r.Piece, open: make(chan struct{})}
	}
	if j.size != r.Ranks || j.enrolled[r.Rank] || j.terms.Slots > 0 {
		return nil, nil, fmt.Errorf("rank %d does not fit in its job; check that no switch is its own ancestor", r.Rank)
	}
	i := slices.IndexFunc(j.children, func(c *child) bool { return r.Via != 0 && c.via == r.Via })
	if i < 0 {
		memory := aggregate.Terms{Slots: 1, Piece: r.Window}.Memory()
		if s.jobs.reserved+memory > s.cfg.SlotMemory {
			return nil, nil, fmt.Errorf("all %d bytes of its slots are taken; raise --slot-memory, or wait for a job to end", s.cfg.SlotMemory)
		}
		s.jobs.reserved, j.reserved = s.jobs.reserved+memory, j.reserved+memory
		i, j.children = len(j.children), append(j.children, &child{r.Via, r.Rank, tcpinfo.IP(conn.RemoteAddr())})
	}
	c := j.children[i]
	c.rank, j.window, j.piece = min(c.rank, r.Rank), min(j.window, r.Window), min(j.piece, r.Piece)
	s.jobs.byID[j.id], j.enrolled[r.Rank] = j, true
	j.conns++
	if s.cfg.Parent == "" && len(j.enrolled) == j.size {
		s.openJob(j, aggregate.Terms{Job: j.id, Slots: j.window / j.piece, Piece: j.piece}, netip.AddrPort{}, aggregate.Root)
	}
	return j, c, nil
}

// openJob starts the engine's part, unless it has been started.
func (s *Switch) openJob(j *job, terms aggregate.Terms, parent netip.AddrPort, place int) {
	if j.terms.Slots > 0 {
		return
	}
	slices.SortFunc(j.children, func(a, b *child) int { return a.rank - b.rank })
	var addresses []netip.Addr
	for _, c := range j.children {
		addresses = append(addresses, c.addr)
	}
	s.driver.Inspect(func() { s.engine.OpenJob(terms, addresses, parent, place) })
	j.terms = terms
	close(j.open)
}

func (s *Switch) withdraw(j *job) {
	s.jobs.mu.Lock()
	defer s.jobs.mu.Unlock()
	j.conns--
	if j.conns == 0 {
		delete(s.jobs.byID, j.id)
		s.jobs.reserved -= j.reserved
		s.driver.Inspect(func() { s.engine.CloseJob(j.id) })
	}
}
