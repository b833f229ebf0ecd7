package accesslog

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
)

// Request rebuilds the request of an entry from [Parse], with the headers that the log kept and without
// a body. Its URL has a scheme, and RemoteAddr is the address of Caddy's peer.
// Caddy logs credentials and cookies as "REDACTED".
// Under forward_auth, the method, host and target are those of the request that was asked about.
func (e *Entry) Request() (*http.Request, error) {
	if e.Method == "" || e.Host == "" || e.URI == "" {
		return nil, errors.New("the log entry lacks the request's method, host or uri")
	}
	target, err := url.ParseRequestURI(e.URI)
	if err != nil {
		return nil, fmt.Errorf("the log entry's uri: %w", err)
	}
	target.Scheme = "http"
	if e.TLS {
		target.Scheme = "https"
	}
	r := &http.Request{Method: e.Method, Host: e.Host, RequestURI: e.URI, URL: target, Header: http.Header{}, Body: http.NoBody}
	var d decoder
	d.reset([]byte(e.line))
	for key := range d.keys {
		if string(key) == "request" {
			complete(r, &d)
		} else {
			d.skip()
		}
	}
	return r, nil
}

// Received is like [Entry.Request], but under forward_auth it returns the subrequest itself.
func (e *Entry) Received() (*http.Request, error) {
	received := Entry{line: e.line}
	var d decoder
	d.reset([]byte(e.line))
	for key := range d.keys {
		if string(key) == "request" {
			received.parseRequest(&d)
		} else {
			d.skip()
		}
	}
	return received.Request()
}

// complete adds what an Entry does not keep of the logged request.
func complete(r *http.Request, d *decoder) {
	var ip, port string
	for key := range d.keys {
		switch string(key) {
		case "remote_ip":
			ip = d.text()
		case "remote_port":
			port = d.text()
		case "proto":
			r.Proto = d.text()
		case "headers":
			for name := range d.keys {
				for value := range d.texts {
					r.Header.Add(string(name), value)
				}
			}
		default:
			d.skip()
		}
	}
	if r.RemoteAddr = ip; ip != "@" { // which is the peer on a Unix socket
		r.RemoteAddr = net.JoinHostPort(ip, port)
	}
	r.ProtoMajor, r.ProtoMinor, _ = http.ParseHTTPVersion(r.Proto)
}
