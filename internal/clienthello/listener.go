package clienthello

import "net"

// Watch returns a listener whose connections look for the flag in what is read from them.
// They read nothing themselves, so they neither block nor change a byte.
func Watch(l net.Listener) net.Listener { return listener{l} }

// RequestsMTLS reports whether c is from [Watch] and its first ClientHello had the flag.
// Call it from the goroutine that reads c, as the callbacks of a tls.Config are.
func RequestsMTLS(c net.Conn) bool {
	watched, ok := c.(*conn)
	return ok && watched.hello.flagged
}

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &conn{Conn: c}, nil
}

type conn struct {
	net.Conn
	hello scanner
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.hello.scan(p[:n])
	return n, err
}
