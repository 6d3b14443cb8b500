package collective

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/schedule"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A scriptedLink moves nothing by itself. Its test takes the peer's part.
type scriptedLink struct {
	end     transports.Endpoint
	closing sync.Once
	// These channels are closed by Start and by the first Wake.
	started, woken chan struct{}
	waking         sync.Once
}

func newScriptedLink() *scriptedLink {
	return &scriptedLink{started: make(chan struct{}), woken: make(chan struct{})}
}

func (*scriptedLink) Sizes() (record, chunk int) { return 1 << 10, 1 << 10 }
func (*scriptedLink) Info() transports.Info      { return transports.Info{} }
func (*scriptedLink) Stats() transports.Stats    { return transports.Stats{} }
func (l *scriptedLink) Wake()                    { l.waking.Do(func() { close(l.woken) }) }

func (l *scriptedLink) Start(e transports.Endpoint) {
	l.end = e
	close(l.started)
}

func (l *scriptedLink) Close() error {
	l.closing.Do(func() { l.end.Closed(transports.ErrPeerClosed) })
	return nil
}

const scriptedSecret, scriptedChallenge = "secret", "challenge"

// answer waits for the rank's first note. Then it delivers each line as a note, with the
// right proof in place of PROOF, and hangs up.
func (l *scriptedLink) answer(text string) {
	defer l.Close()
	<-l.woken
	var first note
	record := l.end.NextRecord()
	must(0, json.Unmarshal(record.Bytes()[headerSize:], &first))
	record.Release()
	proof, _ := (&handshake{challenge: first.Challenge}).prove(&hello{Challenge: scriptedChallenge}, scriptedSecret)
	if first.Hello != nil {
		_, proof = (&handshake{challenge: scriptedChallenge}).prove(first.Hello, scriptedSecret)
	}
	for line := range strings.SplitSeq(strings.ReplaceAll(text, "PROOF", proof), "\n") {
		if l.say(line) != nil {
			return
		}
	}
}

func (l *scriptedLink) say(text string) error {
	return l.end.Receive(scriptedFrame(header{kind: frameNote}, []byte(text)))
}

func scriptedFrame(h header, payload []byte) []byte {
	record := make([]byte, headerSize)
	h.put(record)
	return append(record, payload...)
}

// A scriptedTransport dials its one link once.
type scriptedTransport struct {
	transports.Transport // nil
	links                chan *scriptedLink
	// closed is called when the rank closes that.
	closed func()
}

func (scriptedTransport) Name() string { return "script" }

func (s scriptedTransport) Dial(_ context.Context, setup *transports.Setup) (transports.Link, error) {
	if link := <-s.links; link != nil {
		return scriptedDial{link, setup.Socket, s.closed}, nil
	}
	return nil, errors.New("it has been dialled before")
}

type scriptedDial struct {
	*scriptedLink
	socket net.Conn
	closed func()
}

func (d scriptedDial) Close() error {
	_ = d.socket.Close() // it may be closed twice
	d.closed()
	return d.scriptedLink.Close()
}

// FuzzStartUp says the same notes to rank 0 as a stranger's greeting, and to another rank as rank 0's
// answer and roster. Rank 0 must admit nobody without the secret, and Join must fail with an Error.
func FuzzStartUp(f *testing.F) {
	f.Add(`{"hello":{"version":1,"rank":1,"challenge":"challenge","proof":"PROOF","terms":"4 ranks, by JoinEnv","port":9}}`)
	f.Add(`{"hello":{"version":2,"rank":-1,"proof":"x"}}` + "\n" + `{"failure":{"rank":9,"kind":"lost","text":"why"}}`)
	f.Add(`{"proof":"PROOF"}` + "\n" + `{"roster":{"name":"n","key":"k","job":1,"per_host":2,"ratio":1}}`)
	f.Add(`{"proof":"PROOF"}` + "\n" + `{"roster":{"per_host":3,"ratio":-1}}`)
	f.Add(`{"refusal":"no","later":true}` + "\n" + `{"inquiry":{"by":7,"number":0,"all":"lost"}}` + "\n" + `{"finished":1}`)
	root := must(net.Listen("tcp", "127.0.0.1:0"))
	var accepting sync.WaitGroup
	defer accepting.Wait()
	defer root.Close()
	accepting.Go(func() {
		for conn, err := root.Accept(); err == nil; conn, err = root.Accept() {
			_, _ = io.Copy(io.Discard, conn) // the rank hangs up with its link
			_ = conn.Close()
		}
	})
	f.Fuzz(func(t *testing.T, text string) {
		held := mem.Held()
		greetAsStranger(t, text)
		answerAsRoot(t, root.Addr(), text)
		if mem.Held() > held {
			t.Errorf("%d bytes leaked", mem.Held()-held)
		}
	})
}

// A mutedListener accepts nothing, and needs no port.
type mutedListener struct {
	closed chan struct{}
	close  func()
}

func mutedOption() Option {
	closed := make(chan struct{})
	return Listener(mutedListener{closed, sync.OnceFunc(func() { close(closed) })})
}

func (mutedListener) Addr() net.Addr { return &net.TCPAddr{} }

func (l mutedListener) Accept() (net.Conn, error) {
	<-l.closed
	return nil, net.ErrClosed
}

func (l mutedListener) Close() error {
	l.close()
	return nil
}

// loneRank is a rank 0 that calls nobody back, as under JoinEnv.
func loneRank(t *testing.T, size int) *Comm {
	c, _, err := newComm(configure([]Option{mutedOption(), Secret(scriptedSecret)}), 0, size, []string{"127.0.0.1:1"})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func greetAsStranger(t *testing.T, text string) {
	c, link := loneRank(t, 4), newScriptedLink()
	defer c.Close()
	p := must(c.newPeer(link, transports.Info{}, unknown))
	var saying sync.WaitGroup
	saying.Go(func() { link.answer(text) })
	h, err := p.awaitHello(t.Context())
	saying.Wait()
	if err != nil || !c.answer(t.Context(), p, h) {
		p.close()
	} else if !strings.Contains(text, "PROOF") || p.rank < 1 || p.rank >= c.size {
		t.Errorf("it was admitted as rank %d", p.rank)
	}
}

func answerAsRoot(t *testing.T, root net.Addr, text string) {
	var saying sync.WaitGroup
	defer saying.Wait()
	// The rank's context ends with its link, or it might dial again.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	link, transport := newScriptedLink(), scriptedTransport{links: make(chan *scriptedLink, 1), closed: cancel}
	transport.links <- link
	close(transport.links)
	saying.Go(func() {
		select {
		case <-link.started:
			must(0, link.say(`{"challenge":"`+scriptedChallenge+`"}`))
			link.answer(text)
		case <-ctx.Done():
			t.Error("the rank made no link")
		}
	})
	// Rank 1 dials only rank 0.
	targets := []string{"script://" + root.String(), "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"}
	_, err := Join(ctx, 1, targets, mutedOption(), Secret(scriptedSecret), Links(auto.Config{Transports: []transports.Transport{transport}}))
	if _, ok := errors.AsType[*Error](err); !ok {
		t.Errorf("Join returned %v", err)
	}
}

// FuzzFrames plays the other rank of two, during an operation. A step is a byte with an action, a byte
// with a size, and so many bytes of a frame. The operation must write only to its vector, and must
// be over when the link is, with every buffer given back.
func FuzzFrames(f *testing.F) {
	const receive, send, land, actions, length = 0, 1, 2, 3, 40
	calls := func(data []uint32) []call {
		return []call{newCall(schedule.AllReduce, data), newCall(schedule.AllGather, data), newCall(schedule.Broadcast, data), newCall(schedule.AllToAll, data)}
	}
	for which, c := range calls(make([]uint32, length)) {
		c.number = 1
		frame := func(kind frameKind, size uint32, payload string) []byte {
			record := scriptedFrame(header{kind: kind, signature: c.signature, size: size}, []byte(payload))
			return append([]byte{receive, byte(len(record))}, record...)
		}
		f.Add(uint8(which), slices.Concat([]byte{send, 0}, frame(frameClaim, 0, ""), frame(frameData, 0, strings.Repeat("d", 2*length)),
			frame(frameChunk, 2*length, ""), []byte{land, 0}, frame(frameCredit, 0, "")))
		f.Add(uint8(which), slices.Concat(frame(frameNote, 9, `{"inquiry":`), frame(frameNote, 0, `{"number":1}}`), frame(frameNote, 0, `{"finished":1}`)))
	}
	f.Fuzz(func(t *testing.T, which uint8, script []byte) {
		held, memory := mem.Held(), make([]uint32, 3*length)
		c, link := loneRank(t, 2), newScriptedLink()
		p := must(c.newPeer(link, transports.Info{}, 1))
		call := calls(memory[length:][:length])[which%4]
		c.mu.Lock()
		err := c.admit(p, 1)
		c.start(&call, c.plan(&call.signature))
		c.mu.Unlock()
		for len(script) >= 2 && err == nil {
			action, data := script[0]%actions, script[2:min(2+int(script[1]), len(script))]
			script = script[2+len(data):]
			switch action {
			case receive:
				err = p.Receive(bytes.Clone(data))
			case send:
				for p.Pending()&transports.Records != 0 {
					p.NextRecord().Release()
				}
				for p.Pending()&transports.Chunks != 0 {
					p.NextChunk(nil)
					p.ChunkSent()
				}
			case land:
				if into, _ := p.NextLanding(); into != nil {
					err = p.Landed(copy(into, bytes.Repeat([]byte{1}, max(len(into)-len(data), 0))))
				}
			}
		}
		_ = link.Close()
		if !c.done.Load() {
			t.Error("the operation outlived its link")
		}
		_ = c.Close()
		clear(memory[length:][:length])
		if slices.Max(memory) != 0 || mem.Held() > held {
			t.Errorf("%d bytes leaked, and around the vector is %x", mem.Held()-held, memory)
		}
	})
}

// FuzzLauncher takes lines of NAME=VALUE for the environment. What is accepted must say where rank 0 is.
func FuzzLauncher(f *testing.F) {
	f.Add("RANK=1\nWORLD_SIZE=2\nMASTER_ADDR=[::1]\nMASTER_PORT=29500\nTORCHELASTIC_USE_AGENT_STORE=True")
	f.Add("OMPI_COMM_WORLD_RANK=0\nOMPI_COMM_WORLD_SIZE=4\nOMPI_COMM_WORLD_LOCAL_SIZE=4\nPMIX_NAMESPACE=job")
	f.Add("SLURM_PROCID=3\nSLURM_NTASKS=4\nVERBATIM_ROOT=rc://node1:7000")
	f.Fuzz(func(t *testing.T, text string) {
		env := make(map[string]string)
		for line := range strings.SplitSeq(text, "\n") {
			name, value, _ := strings.Cut(line, "=")
			env[name] = value
		}
		delete(env, "PMI_FD") // it would name a descriptor of this process
		p, err := environment(func(name string) string { return env[name] }).place()
		if root := strings.TrimSpace(env["VERBATIM_ROOT"]); err == nil && (p.root == "" || root != "" && p.root != root) {
			t.Errorf("rank 0 is at %q", p.root)
		}
	})
}
