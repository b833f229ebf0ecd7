package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

type request struct {
	head *http.Request
	body []byte
	// outcome is the reason or status that the plugin must count, and statuses are what each server must answer.
	outcome  string
	statuses [roles]int
}

// A connection carries one request at a time, with far less work than net/http's client.
type connection interface {
	net.Conn
	// encode returns a request's bytes. They must be sent in the order in which they were encoded.
	encode(request) net.Buffers
	// receive reads a response and returns its status.
	receive() (int, error)
}

func dial(ctx context.Context, address string, useHTTP2 bool) (connection, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if useHTTP2 {
		return dialHTTP2(ctx, address)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &http1Connection{conn, bufio.NewReader(conn)}, nil
}

type http1Connection struct {
	net.Conn
	reader *bufio.Reader
}

func (*http1Connection) encode(r request) net.Buffers {
	head := testbot.Must(httputil.DumpRequest(r.head, false))
	if len(r.body) == 0 {
		return net.Buffers{head}
	}
	return net.Buffers{head, r.body}
}

func (c *http1Connection) receive() (int, error) {
	resp, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close() // Close reads the rest
}

// http2Connection sends no bodies.
type http2Connection struct {
	net.Conn
	framer   *http2.Framer
	encoder  *hpack.Encoder
	block    bytes.Buffer
	requests uint32
}

func dialHTTP2(ctx context.Context, address string) (connection, error) {
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: ca.Pool(), ServerName: siteHost, NextProtos: []string{http2.NextProtoTLS}}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &http2Connection{Conn: conn, framer: http2.NewFramer(conn, conn)}
	c.encoder, c.framer.ReadMetaHeaders = hpack.NewEncoder(&c.block), hpack.NewDecoder(4096, nil)
	// A failed write shows in the first request. The window is enough for every response of a run.
	_, _ = io.WriteString(conn, http2.ClientPreface)
	_ = c.framer.WriteSettings()
	_ = c.framer.WriteWindowUpdate(0, 1<<30)
	return c, nil
}

// encode writes only to memory, which cannot fail.
func (c *http2Connection) encode(r request) net.Buffers {
	c.block.Reset()
	field := func(name, value string) { _ = c.encoder.WriteField(hpack.HeaderField{Name: name, Value: value}) }
	field(":method", r.head.Method)
	field(":scheme", "https")
	field(":authority", r.head.Host)
	field(":path", r.head.URL.RequestURI())
	for _, name := range slices.Sorted(maps.Keys(r.head.Header)) {
		field(strings.ToLower(name), r.head.Header.Get(name))
	}
	var frame bytes.Buffer
	_ = http2.NewFramer(&frame, nil).WriteHeaders(http2.HeadersFrameParam{
		StreamID: 2*c.requests + 1, BlockFragment: c.block.Bytes(), EndHeaders: true, EndStream: true,
	})
	c.requests++
	return net.Buffers{frame.Bytes()}
}

func (c *http2Connection) receive() (status int, err error) {
	for ended := false; !ended && err == nil; {
		var frame http2.Frame
		frame, err = c.framer.ReadFrame()
		switch frame := frame.(type) {
		case *http2.SettingsFrame:
			if !frame.IsAck() {
				err = c.framer.WriteSettingsAck()
			}
		case *http2.MetaHeadersFrame:
			status, err = strconv.Atoi(frame.PseudoValue("status"))
			ended = frame.StreamEnded()
		case *http2.DataFrame:
			ended = frame.StreamEnded()
		case *http2.RSTStreamFrame, *http2.GoAwayFrame:
			err = fmt.Errorf("the server sent %v", frame)
		}
	}
	return status, err
}
