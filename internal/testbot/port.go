package testbot

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

var handedOut sync.Map

// FreePort returns a loopback port that is free for TCP and UDP, and never the same one twice. It
// is below the range that the kernel picks from, so no outgoing connection takes it meanwhile.
func FreePort() int {
	for {
		port := 10_000 + rand.N(22_000)
		if _, taken := handedOut.LoadOrStore(port, true); taken {
			continue
		}
		tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
		if err != nil {
			continue
		}
		udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
		if errors.Join(tcp.Close(), err) == nil && udp.Close() == nil {
			return port
		}
	}
}

// AwaitPort waits up to 30 seconds for a server that the caller started to listen on loopback.
func AwaitPort(port int) error {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", fmt.Sprint("127.0.0.1:", port))
		if err == nil {
			return conn.Close()
		}
		if time.Now().After(deadline) {
			return err
		}
	}
}
