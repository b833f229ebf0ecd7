package signer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

// MaxBufferedBody bounds a body that must be held in memory to digest it: one without GetBody.
const MaxBufferedBody = 64 << 20

// outgoing makes the request fit to sign, and describes it as net/http will send it.
func outgoing(r *http.Request) (httpsig.Message, error) {
	if r.URL == nil || (r.URL.Scheme != "https" && r.URL.Scheme != "http") {
		return httpsig.Message{}, errors.New("the request's URL must start with https:// or http://")
	}
	r.URL = percentEncoded(r.URL)
	host, err := httpguts.PunycodeHostPort(cmp.Or(r.Host, r.URL.Host))
	if r.Header == nil {
		r.Header = http.Header{}
	}
	return httpsig.Message{
		Method: cmp.Or(r.Method, http.MethodGet), Scheme: r.URL.Scheme, Host: host, Target: r.URL.RequestURI(), Header: r.Header,
	}, err
}

// percentEncoded returns u with its path and query in ASCII, as a signature base must be. net/http
// would send a query such as ?q=café as it stands. The caller's URL may be shared, so it is not changed.
func percentEncoded(u *url.URL) *url.URL {
	encoded := *u
	encoded.Opaque, encoded.RawPath, encoded.RawQuery = escapeRaw(u.Opaque), escapeRaw(u.RawPath), escapeRaw(u.RawQuery)
	if encoded == *u {
		return u
	}
	return new(encoded)
}

// escapeRaw percent-encodes spaces and the bytes outside ASCII, and leaves all else as it was written.
func escapeRaw(text string) string {
	if !strings.ContainsFunc(text, isRaw) {
		return text
	}
	var escaped []byte
	for _, b := range []byte(text) {
		if isRaw(rune(b)) {
			escaped = fmt.Appendf(escaped, "%%%02X", b)
		} else {
			escaped = append(escaped, b)
		}
	}
	return string(escaped)
}

func isRaw(r rune) bool { return r == ' ' || r > unicode.MaxASCII }

// prepare makes the covered fields what net/http will send, and returns the components that apply to r.
func (s *Signer) prepare(r *http.Request) ([]httpsig.Component, error) {
	components := s.components
	if s.CoversBody() {
		if r.Body == nil || r.Body == http.NoBody {
			components = slices.DeleteFunc(slices.Clone(components), httpsig.Component.IsDigest)
		} else if err := addDigest(r); err != nil {
			return nil, err
		}
	}
	for _, c := range components {
		switch {
		case c.Name == "content-length" && (r.ContentLength > 0 || sendsZeroLength(r)):
			r.Header.Set("Content-Length", strconv.FormatInt(r.ContentLength, 10))
		case c.Name == "user-agent" && r.UserAgent() == "": // an empty one is not sent
			return nil, fmt.Errorf("component %s: %w", c, httpsig.ErrAbsent)
		}
	}
	return components, nil
}

func sendsZeroLength(r *http.Request) bool {
	return (r.Body == nil || r.Body == http.NoBody) && slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch}, r.Method)
}

func addDigest(r *http.Request) error {
	if r.GetBody == nil {
		if err := bufferBody(r); err != nil {
			return err
		}
	}
	body, err := r.GetBody()
	if err != nil {
		return err
	}
	defer body.Close()
	value, err := digest.Of(body)
	r.Header.Set(digest.Field, value)
	return err
}

func bufferBody(r *http.Request) error {
	defer r.Body.Close()
	content, err := io.ReadAll(io.LimitReader(r.Body, MaxBufferedBody+1))
	if err != nil {
		return fmt.Errorf("reading the body for its digest: %w", err)
	}
	if len(content) > MaxBufferedBody {
		return fmt.Errorf("the body exceeds the %d MiB that can be buffered for its digest", MaxBufferedBody>>20)
	}
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	r.Body, err = r.GetBody()
	return err
}
