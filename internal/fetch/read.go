package fetch

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

// keptHeaders are the fields that a response keeps. A 304 updates those that it carries.
var keptHeaders = []string{"Cache-Control", "Content-Type", "Etag", "Expires", "Last-Modified"}

// maxKeptHeaderBytes keeps a host from filling the cache through its header.
const maxKeptHeaderBytes = 512

// fetch reads the source, and returns the state that follows from the outcome.
func (e *entry[T]) fetch(f *Fetcher, previous *state[T]) *state[T] {
	read := e.readURL
	if e.isFile() {
		read = e.readFile
	}
	next, err := read(f, previous)
	if err != nil {
		next = previous.failed(err, f.timeout)
	}
	e.logChange(f, previous, next)
	return next
}

// readFirst reads a file whose entry nobody else has yet.
func (e *entry[T]) readFirst(f *Fetcher) error {
	empty := e.state.Load()
	first, err := e.readFile(f, empty)
	if err != nil {
		return err
	}
	e.logChange(f, empty, first)
	e.state.Store(first)
	return nil
}

func (e *entry[T]) readFile(f *Fetcher, previous *state[T]) (*state[T], error) {
	body, err := textfile.ReadWith(e.source, f.timeout, e.kind.readText)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	next, err := e.parse(f, previous, response{Body: body, Fetched: now, FreshUntil: now.Add(minFresh)})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.source, err)
	}
	return next, nil
}

func (e *entry[T]) readURL(f *Fetcher, previous *state[T]) (*state[T], error) {
	next, outcome, err := e.download(f, previous)
	if err != nil {
		f.observe("failed")
		return nil, newFetchError(err, e.source)
	}
	f.observe(outcome)
	return next, nil
}

// download revalidates the previous copy if that has a validator.
func (e *entry[T]) download(f *Fetcher, previous *state[T]) (next *state[T], outcome string, err error) {
	req := e.kind.request(e.source)
	if e.pool != nil {
		req.chosenBy = stranger
	}
	req.etag, req.lastModified = previous.Header.Get("Etag"), previous.Header.Get("Last-Modified")
	r := response{Fetched: time.Now()}
	resp, body, err := f.get(req) //nolint:bodyclose // get has closed it
	switch {
	case err != nil:
		return nil, "", err
	case resp.StatusCode == http.StatusOK:
		r.Body, r.Header, outcome = body, http.Header{}, "ok"
	case resp.StatusCode == http.StatusNotModified && (req.etag != "" || req.lastModified != ""):
		r.Body, r.Header, outcome = previous.Body, previous.Header.Clone(), "not_modified"
	default:
		return nil, "", req.refusal(resp)
	}
	for _, name := range keptHeaders {
		if value := strings.Join(resp.Header[name], ", "); value != "" {
			r.Header.Set(name, strings.Clone(value[:min(len(value), maxKeptHeaderBytes)]))
		}
	}
	r.FreshUntil = r.Fetched.Add(e.kind.freshnessLimits().freshness(r.Header, resp.Header, time.Now()))

	next, err = e.parse(f, previous, r)
	if err != nil && strings.HasPrefix(r.Header.Get("Content-Type"), "text/html") {
		err = fmt.Errorf("the answer is an HTML page: %w", err)
	}
	return next, outcome, err
}

// parse keeps the previous value if the body is the same.
func (e *entry[T]) parse(f *Fetcher, previous *state[T], r response) (*state[T], error) {
	if previous.value != nil && bytes.Equal(r.Body, previous.Body) {
		r.Body = previous.Body // the value may point into it
		return fresh(previous.value, r, f.timeout), nil
	}
	value, err := e.kind.Parse(r.Body)
	if err != nil {
		return nil, err
	}
	return fresh(value, r, f.timeout), nil
}

// logChange writes a line when the document starts failing or recovers, or has new bad entries.
func (e *entry[T]) logChange(f *Fetcher, previous, next *state[T]) {
	log := func(level slog.Level, message string, fields ...slog.Attr) {
		if !e.pool.mayLog() {
			level = slog.LevelDebug
		}
		f.logger.LogAttrs(context.Background(), level, e.kind.Noun+" "+message, append(fields, slog.String("url", Redact(e.source)))...)
	}
	switch {
	case next.err != nil && previous.err == nil:
		fields := []slog.Attr{slog.String("error", next.err.Error())}
		if !e.kind.Revocable && e.kind.MaxStale != Forever && next.usable(time.Now(), e.kind.MaxStale) {
			fields = append(fields, slog.Time("cached_copy_used_until", next.FreshUntil.Add(e.kind.MaxStale)))
		}
		log(slog.LevelWarn, "is failing", fields...)
	case next.err == nil && previous.err != nil:
		log(slog.LevelInfo, "has recovered", slog.Int("failed_fetches", previous.failures))
	}
	if next.value != previous.value {
		if skipped := e.kind.skipped(next.value); skipped != "" && skipped != e.kind.skipped(previous.value) {
			log(slog.LevelWarn, "has entries that were skipped", slog.String("skipped", hideSecrets(skipped, e.source)))
		}
	}
}
