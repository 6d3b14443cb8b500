package core

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// FuzzRegions has a peer say anything about regions to an end that exposes two, and is itself reading
// and writing. A step is six bytes: a kind of frame or an action, an operation, and four arguments.
// No byte may change but in the writable region and in the read, and none may leave but those of the
// readable region and of the write. Nothing is touched after it has been given back.
func FuzzRegions(f *testing.F) {
	const (
		size, unit            = 40 * kib, 512
		secret, public, given = 0xa5, 0x11, 0x22

		read, write, answer, cancel, announce, chunk, send, revoke, giveUp, ask, revoked, actions = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
	)
	step := func(fields ...byte) []byte { return append(fields, make([]byte, 6-len(fields))...) }
	f.Add(slices.Concat(step(read, 1, 0, 0, 80, 1), step(send), step(write, 2, 1, 1, 2, 2), step(announce, 1, 4), step(chunk, 0, 4), step(send)))
	f.Add(slices.Concat(step(write, 1, 1, 0, 80, 1), step(announce, 1, 64), step(revoke, 1), step(chunk, 0, 64), step(read, 2, 0, 79, 2, 1), step(cancel, 2), step(send)))
	f.Add(slices.Concat(step(send), step(answer, 1, byte(outcomeData)), step(announce, 1, 64), step(chunk, 0, 64), step(announce, 1, 16), step(chunk, 0, 16),
		step(answer, 2, byte(outcomeDone))))
	f.Add(slices.Concat(step(answer, 1, byte(outcomeData)), step(announce, 1, 64), step(giveUp), step(chunk, 0, 64), step(answer, 2, byte(outcomeCancelled)),
		step(read, 1, 0, 0, 80, 1), step(revoke, 0), step(send), step(ask, 3, 9), step(revoked, 0, 1)))
	f.Fuzz(func(t *testing.T, script []byte) {
		held := mem.Held()
		synctest.Test(t, func(t *testing.T) {
			c := startConn(Config{Account: NewAccount(mib)})
			// The parts are the readable region, the writable one, the read and the write, with gaps.
			memory := bytes.Repeat([]byte{secret}, 9*size)
			part := func(i int) []byte { return memory[(2*i+1)*size:][:size] }
			var lent [4]bool
			giveBack := func(i int) {
				copy(part(i), memory[:size])
				lent[i] = false
			}
			for i := range lent {
				lent[i] = true
				if i == 0 || i == 3 {
					copy(part(i), bytes.Repeat([]byte{public}, size))
				}
			}
			rights := []transports.Rights{transports.Readable, transports.Writable}
			var regions []*Region
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			for i, right := range rights {
				regions = append(regions, must(c.Expose(part(i), right, func() {})))
				go func() {
					if c.Access(ctx, 1, right, []transports.Range{{Data: part(2 + i)}}) == nil && i == 0 && bytes.Contains(part(2), []byte{secret}) {
						t.Error("the read succeeded with a hole in it")
					}
					giveBack(2 + i)
				}()
				synctest.Wait()
			}

			var err error
			for steps := 0; len(script) >= 6 && steps < 100 && err == nil && c.Cause() == nil; steps, script = steps+1, script[6:] {
				s := script[2:6]
				say := func(kind frameKind, value uint32, payload []byte) error {
					record := make([]byte, frameSize)
					(&frame{kind: kind, stream: streamID(script[1]), header: uint32(len(payload)), value: value}).put(record)
					return c.Receive(append(record, payload...))
				}
				switch action := script[0] % actions; action {
				case read, write:
					list := binary.LittleEndian.AppendUint64(nil, regions[s[0]&1].Handle()+uint64(s[0]>>7))
					for range s[3] % 4 {
						list = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(list, uint64(int8(s[1]))*unit), uint64(int8(s[2]))*unit)
					}
					err = say(frameRead+frameKind(action), 0, list[:len(list)-int(s[3]>>5)])
				case answer:
					err = say(frameAnswer, uint32(s[0]), make([]byte, s[1]))
				case cancel:
					err = say(frameCancel, 0, nil)
				case ask:
					err = say(frameAsk, 0, make([]byte, s[0]))
				case revoked:
					err = say(frameRevoked, uint32(s[0]), nil)
				case announce:
					err = say(frameChunk, uint32(s[0])*unit, nil)
				case chunk:
					err = land(c, bytes.Repeat([]byte{given}, int(s[0])*unit))
				case send:
					records, chunks := take(c)
					if bytes.Contains(slices.Concat(slices.Concat(records, chunks)...), memory[:8]) {
						t.Error("it sent memory that the peer may not read")
					}
				case revoke:
					regions[script[1]&1].Revoke()
					giveBack(int(script[1] & 1))
				case giveUp:
					stop()
				}
				synctest.Wait()
			}
			_ = c.Close()
			synctest.Wait()

			for i := range lent {
				if (i == 0 || i == 3) && bytes.Contains(part(i), []byte{given}) {
					t.Errorf("part %d was written to", i)
				}
				if lent[i] && i < len(regions) {
					giveBack(i)
				}
			}
			if bytes.Count(memory, []byte{secret}) != len(memory) {
				t.Error("memory was written to that was not the peer's, or no longer")
			}
		})
		if left := mem.Held() - held; left != 0 {
			t.Errorf("%d bytes of buffers were never released", left)
		}
	})
}
