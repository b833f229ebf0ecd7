package signer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

// maxBufferedBody bounds a body that must be held in memory to digest it.
const maxBufferedBody = 64 << 20

// outgoing describes the request as net/http will send it.
func outgoing(r *http.Request) (httpsig.Message, error) {
	if r.URL == nil || (r.URL.Scheme != "https" && r.URL.Scheme != "http") {
		return httpsig.Message{}, errors.New("the request's URL must start with https:// or http://")
	}
	host, err := httpguts.PunycodeHostPort(cmp.Or(r.Host, r.URL.Host))
	if r.Header == nil {
		r.Header = http.Header{}
	}
	return httpsig.Message{
		Method: cmp.Or(r.Method, http.MethodGet), Scheme: r.URL.Scheme, Host: host, Target: r.URL.RequestURI(), Header: r.Header,
	}, err
}

// addDigest sets Content-Digest if it is among the components, and returns those that apply to r.
func addDigest(r *http.Request, components []httpsig.Component) ([]httpsig.Component, error) {
	if !slices.ContainsFunc(components, httpsig.Component.IsDigest) {
		return components, nil
	}
	if r.Body == nil || r.Body == http.NoBody {
		return slices.DeleteFunc(slices.Clone(components), httpsig.Component.IsDigest), nil
	}
	if r.GetBody == nil {
		if err := bufferBody(r); err != nil {
			return nil, err
		}
	}
	body, err := r.GetBody()
	if err != nil {
		return nil, err
	}
	defer body.Close()
	value, err := digest.Of(body)
	r.Header.Set(digest.Field, value)
	return components, err
}

func bufferBody(r *http.Request) error {
	defer r.Body.Close()
	content, err := io.ReadAll(io.LimitReader(r.Body, maxBufferedBody+1))
	if err != nil {
		return fmt.Errorf("reading the body for its digest: %w", err)
	}
	if len(content) > maxBufferedBody {
		return fmt.Errorf("the body exceeds the %d MiB that can be buffered for its digest", maxBufferedBody>>20)
	}
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	r.Body, err = r.GetBody()
	return err
}
