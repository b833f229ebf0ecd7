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
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

const siteHost = "bench.test"

const verified = string(verifier.Verified)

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
	visited       int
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
	switch {
	case t.visitors != nil:
		return generate(n, t.nextVisit)
	case t.reused:
		return slices.Repeat([]request{t.next(t.sign, t.outcome, t.body)}, n)
	}
	return generate(n, func() request { return t.next(t.sign, t.outcome, t.body) })
}

// valid returns n plain requests that verify, whatever the scenario.
func (t *traffic) valid(n int) []request {
	return generate(n, func() request { return t.next(signValidly, verified, nil) })
}

// next has the components, the lifetime and the 86-character nonce of ChatGPT's requests.
func (t *traffic) next(sign func(*testbot.Signature, *http.Request), outcome string, body []byte) request {
	a := t.signers[t.signed%len(t.signers)]
	t.signed++
	signature := testbot.NewSignature(a.key, strconv.Quote(a.url)).Cover("@method", "@path").Valid(0, time.Hour).LongNonce()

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

	// The plugin only labels these requests, where the baseline refuses them.
	statuses := [roles]int{http.StatusOK, http.StatusOK, http.StatusOK}
	if outcome != verified {
		statuses[baseline] = http.StatusUnauthorized
	}
	return request{r, body, outcome, statuses}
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
