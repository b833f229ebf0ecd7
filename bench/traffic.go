package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

const siteHost = "bench.test"

var ca = testbot.NewCA()

type agent struct {
	url string
	key *testbot.Key
}

// traffic is a scenario's agents, their HTTPS directory, and the requests that they take turns to sign.
type traffic struct {
	scenario
	directory     *testbot.Bot
	signers       []agent
	signed        int
	body          []byte
	contentDigest string
}

func newTraffic(s scenario) *traffic {
	t := &traffic{scenario: s, directory: testbot.NewBot(ca), body: randomBytes(s.bodyBytes)}
	sum := sha256.Sum256(t.body)
	t.contentDigest = "sha-256=:" + base64.StdEncoding.EncodeToString(sum[:]) + ":"

	sets := map[string]string{}
	for i := range s.agents {
		a, path := agent{t.directory.URL, testbot.NewKeyFor(s.algorithm)}, agents.WellKnownPath
		if i > 0 { // there is only one origin
			path = fmt.Sprint("/agents/", i)
			a.url += path
		}
		sets[path] = testbot.Set(a.key.JWK())
		t.signers = append(t.signers, a)
	}
	t.directory.Handle(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", agents.MediaType)
		_, _ = io.WriteString(w, sets[r.URL.Path])
	})
	return t
}

// batch returns n of the scenario's requests.
func (t *traffic) batch(n int) []request {
	if t.reused {
		return slices.Repeat([]request{t.next(t.sign, t.body)}, n)
	}
	return generate(n, func() request { return t.next(t.sign, t.body) })
}

// valid returns n plain requests that verify, whatever the scenario.
func (t *traffic) valid(n int) []request {
	return generate(n, func() request { return t.next(signValidly, nil) })
}

// next has the components, the lifetime and the 86-character nonce of ChatGPT's requests.
func (t *traffic) next(sign func(*testbot.Signature, *http.Request), body []byte) request {
	a := t.signers[t.signed%len(t.signers)]
	t.signed++
	signature := testbot.NewSignature(a.key, strconv.Quote(a.url)).Cover("@method", "@path").Valid(0, time.Hour).
		Param("nonce", base64.RawURLEncoding.EncodeToString(randomBytes(64)))

	r := testbot.Must(http.NewRequestWithContext(context.Background(), http.MethodGet, "//"+siteHost+"/", nil))
	r.Header.Set("User-Agent", "Mozilla/5.0 (compatible; Bench/1.0)")
	r.Header.Set("Accept", "*/*")
	if len(body) > 0 {
		r.Method = http.MethodPost
		r.Header.Set("Content-Length", strconv.Itoa(len(body)))
		r.Header.Set("Content-Digest", t.contentDigest)
		signature.Cover("content-digest")
	}
	sign(signature, r)
	return request{r, body}
}

func generate[T any](n int, next func() T) []T {
	values := make([]T, n)
	for i := range values {
		values[i] = next()
	}
	return values
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return b
}
