package group

import "github.com/verbatim-rpc/verbatim/rpc/internal/core"

// serveNotes is the handler of the stream of notes. It finishes that stream without waiting for
// any call to return, since closing a server waits for it.
func (m *Receiver) serveNotes() {
	var own *epoch
	var err error
	m.skipOpening(&m.notes)
	m.join, err = m.readHello()
	if err == nil {
		own, err = m.enter()
	}
	if err == nil {
		err = m.greet(own)
	}
	if err == nil {
		m.attend()
	} else {
		m.end(err)
	}
	m.dropQueue()
	m.finish(&m.notes)
	if own != nil {
		m.leave(own)
	}
}

// greet reports the position once the last epoch's calls have returned, and starts this one's.
func (m *Receiver) greet(own *epoch) error {
	if !m.inherit(own, m.stopping) {
		return core.ErrCancelled
	}
	if m.keepsPosition() {
		m.say(m.report())
	}
	hello, err := m.readHello()
	if err != nil {
		return err
	}
	if hello.First == 0 {
		return violation("its second hello names no first call")
	}
	m.start(&hello)
	return nil
}

func (m *Receiver) readHello() (note, error) {
	n, err := m.readNote()
	if err == nil && n.Kind != noteHello {
		err = violation("it sent a note before its hello")
	}
	return n, err
}

func (m *Receiver) readNote() (note, error) {
	var r core.Received
	if err := m.notes.Recv(&r, m.stopping); err != nil {
		return note{}, err
	}
	defer r.Buffer.Release()
	return parseNote(r.Header)
}

// say waits while the sender does not read.
func (m *Receiver) say(n note) {
	if err := m.notes.Send(n.message(), false, m.stopping); err != nil {
		m.end(err)
	}
}

// readNotes passes notes on, and closes the channel when the receiver has ended.
func (m *Receiver) readNotes(notes chan<- note) {
	defer close(notes)
	for {
		n, err := m.readNote()
		if err != nil {
			m.end(err)
			return
		}
		notes <- n
	}
}

// attend acts on the sender's notes, which may be slow, until the receiver ends.
func (m *Receiver) attend() {
	notes, s := make(chan note), new(subscription)
	go m.readNotes(notes)
	defer func() { s.close() }()
	for {
		var err error
		select {
		case <-s.heard:
			m.say(note{Kind: noteHeard, Feed: s.id})
		case err = <-s.failed:
		case n, ok := <-notes:
			if !ok {
				return
			}
			if n.Kind == notePrepare {
				s.close()
				s = &subscription{receiver: m, id: n.Feed}
			}
			err = m.act(s, &n)
		}
		if err != nil {
			s.close()
			m.say(note{Kind: noteFailed, Feed: s.id, Error: err.Error()})
		}
	}
}

// act returns the error with which the feed fails, if it does.
func (m *Receiver) act(s *subscription, n *note) error {
	switch {
	case n.Kind == notePrepare:
		if err := s.prepare(n); err != nil {
			return err
		}
		m.say(note{Kind: noteOffer, Feed: s.id, Endpoint: s.end.Endpoint()})
	case n.Kind == noteSkip:
		m.skip(n.Position)
	case n.Kind == noteStale:
		m.markStale()
	case n.Kind == noteTrial:
		m.say(note{Kind: noteTried, Feed: n.Feed})
	case n.Feed != s.id || s.end == nil:
	case n.Kind == noteConnect:
		if err := s.connect(n); err != nil {
			return err
		}
		m.say(note{Kind: noteReady, Feed: s.id})
	case n.Kind == noteLeave:
		s.close()
	}
	return nil
}
