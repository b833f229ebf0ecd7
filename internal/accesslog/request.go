package accesslog

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/tidwall/gjson"
)

// Request rebuilds the request, with the headers that the log kept and without a body. Its URL has a scheme,
// and RemoteAddr is the address of Caddy's peer. Caddy logs credentials and cookies as "REDACTED".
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
	logged := gjson.Parse(e.request)
	r := &http.Request{
		Method: e.Method, Host: e.Host, RequestURI: e.URI, URL: target,
		Proto:      logged.Get("proto").Str,
		RemoteAddr: net.JoinHostPort(logged.Get("remote_ip").Str, logged.Get("remote_port").Str),
		Header:     http.Header{},
		Body:       http.NoBody,
	}
	r.ProtoMajor, r.ProtoMinor, _ = http.ParseHTTPVersion(r.Proto)
	for name, values := range members(logged.Get("headers").Raw) {
		for _, value := range gjson.Parse(values).Array() {
			r.Header.Add(name, value.Str)
		}
	}
	return r, nil
}
