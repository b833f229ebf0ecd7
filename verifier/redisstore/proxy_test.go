package redisstore

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// proxy stands between a store and a test's own Redis, on loopback, as an imperfect network.
type proxy struct {
	latency time.Duration // added to each round trip
	// withoutGet misspells SET's GET option, so that the server gives the syntax error of Redis 6.
	withoutGet bool
	// loseReply makes the next reply break its connection instead of arriving.
	loseReply atomic.Bool
	stall     atomic.Pointer[chan struct{}] // replies wait for it to close
}

// start returns the URL of server by way of the proxy.
func (p *proxy) start(t testing.TB, server *testenv.Redis) string {
	listener := testbot.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	address := fmt.Sprint("127.0.0.1:", server.Port)
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
			if err != nil {
				near.Close()
				continue
			}
			go p.relay(far, near, p.request)
			go p.relay(near, far, p.reply)
		}
	}()
	return strings.Replace(server.URL(), address, listener.Addr().String(), 1)
}

func (p *proxy) request(data []byte) []byte {
	if p.withoutGet {
		return bytes.ReplaceAll(data, []byte("\r\nget\r\n"), []byte("\r\nteg\r\n"))
	}
	return data
}

func (p *proxy) reply(data []byte) []byte {
	if stall := p.stall.Load(); stall != nil {
		<-*stall
	}
	if p.loseReply.Swap(false) {
		return nil
	}
	return data
}

// relay copies until the source ends, or edit returns nil.
func (p *proxy) relay(to, from net.Conn, edit func([]byte) []byte) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 4096)
	go func() {
		defer to.Close()
		for packet := range packets {
			time.Sleep(time.Until(packet.due))
			_, _ = to.Write(packet.data)
		}
	}()
	defer close(packets)
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		data := edit(bytes.Clone(buffer[:n]))
		if data == nil {
			return
		}
		packets <- packet{data, time.Now().Add(p.latency / 2)}
	}
}
