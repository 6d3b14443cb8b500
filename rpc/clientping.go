package rpc

import "time"

// A Client pings each connection that it uses every pingEvery, and prefers the others to one
// that has not answered in pingPatience.
const pingEvery, pingPatience = time.Second, 2 * time.Second

// watch has conn pinged for as long as calls go to it. An idle client sends nothing.
func (c *Client) watch(conn *Conn) {
	if conn.used.Load() {
		return
	}
	conn.used.Store(true)
	if !conn.watched.Swap(true) {
		go c.ping(conn)
	}
}

func (c *Client) ping(conn *Conn) {
	for conn.used.Swap(false) {
		pong := conn.core.Ping()
		select {
		case <-pong:
		case <-conn.core.Ended():
			return
		case <-time.After(pingPatience):
			c.setAnswering(conn, false)
			select {
			case <-pong:
				c.setAnswering(conn, true)
			case <-conn.core.Ended():
				return
			}
		}
		select {
		case <-time.After(pingEvery):
		case <-conn.core.Ended():
			return
		}
	}
	conn.watched.Store(false)
	if conn.used.Swap(false) { // a call came just now
		c.watch(conn)
	}
}

func (c *Client) setAnswering(conn *Conn, answers bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, offered := c.conns[conn]; offered {
		c.conns[conn] = answers
		c.publish()
	}
}
