package collective

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
)

// On a new link each end proves that it has a key, without showing it: whoever listens on a rank's
// port may be a stranger too. The key is the job's secret for rank 0, the nonce in rank 0's call
// back, and otherwise the roster's.

const version = 1

const checkSecret = "check that no other job uses this port, and that all ranks have the same secret, as in VERBATIM_SECRET"

var (
	errStranger = errors.New("the caller is not of this job; " + checkSecret)
	errImpostor = errors.New("the process that listens there is not of this job; " + checkSecret)
)

// A hello is the dialler's answer to the challenge with which a link starts.
type hello struct {
	Version   int    `json:"version"`
	Rank      int    `json:"rank"`
	Challenge string `json:"challenge"`
	Proof     string `json:"proof"`

	// These are for rank 0. Terms has the choices that all ranks must share.
	Terms string `json:"terms,omitempty"`
	Nonce string `json:"nonce,omitempty"`
	Port  int    `json:"port,omitempty"`
}

// A handshake belongs to the goroutine that sets up its link.
type handshake struct {
	// challenge is the accepting end's, and acceptance is that end's proof.
	challenge, acceptance string
}

// prove returns the proofs of the dialling and the accepting end.
func (s *handshake) prove(h *hello, key string) (dial, accept string) {
	proof := func(end string) string {
		mac := hmac.New(sha256.New, []byte(key))
		fmt.Fprintf(mac, "%s\n%s\n%s", end, s.challenge, h.Challenge)
		return hex.EncodeToString(mac.Sum(nil))
	}
	return proof("dial"), proof("accept")
}

// awaitHello is the accepting end's first step.
func (p *peer) awaitHello(ctx context.Context) (*hello, error) {
	p.challenge = rand.Text()
	p.say(note{Challenge: p.challenge})
	first, err := p.reply(ctx)
	if err == nil && first.Hello == nil {
		err = violation("it sent no hello")
	}
	return first.Hello, err
}

// signHello is the dialling end's first step. It returns the note to send.
func (p *peer) signHello(ctx context.Context, h hello, key string) (note, error) {
	first, err := p.reply(ctx)
	p.challenge = first.Challenge
	h.Version, h.Rank, h.Challenge = version, p.c.rank, rand.Text()
	h.Proof, p.acceptance = p.prove(&h, key)
	return note{Hello: &h}, err
}

// checkHello is the accepting end's second step.
func (p *peer) checkHello(h *hello, key string) error {
	dial, accept := p.prove(h, key)
	if !hmac.Equal([]byte(h.Proof), []byte(dial)) {
		return errStranger
	}
	p.acceptance = accept
	return nil
}

// awaitAcceptance is the dialling end's second step.
func (p *peer) awaitAcceptance(ctx context.Context) (note, error) {
	answer, err := p.reply(ctx)
	if err == nil && !hmac.Equal([]byte(answer.Proof), []byte(p.acceptance)) {
		return note{}, errImpostor
	}
	return answer, err
}

func (p *peer) say(n note) {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	p.writeNote(n)
}

// reply waits for a note of set-up.
func (p *peer) reply(ctx context.Context) (n note, err error) {
	select {
	case n = <-p.replies:
	case <-ctx.Done():
		return n, context.Cause(ctx)
	case <-p.gone:
		if len(p.replies) == 0 {
			return n, p.cause
		}
		n = <-p.replies
	}
	if n.Refusal != "" {
		return n, fmt.Errorf("it refused: %s", n.Refusal)
	}
	return n, nil
}
