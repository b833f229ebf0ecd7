package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// crowd is many registry agents on one host.
type crowd struct {
	*testbot.Bot
	size int
}

func newCrowd(t *testing.T, size int) crowd {
	c := crowd{newBot(t), size}
	c.Publish(c.Key.JWK(), "Cache-Control", "no-store") // which is fresh for the shortest time, a minute
	return c
}

func (c crowd) list() string {
	var list strings.Builder
	for i := range c.size {
		fmt.Fprintf(&list, "%s/%d\n", c.URL, i)
	}
	return list.String()
}

func (c crowd) hang() {
	c.Handle(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
}

// expectVerified sends one request for each agent, eight at a time.
func (c crowd) expectVerified(r *rig, when string) {
	r.t.Helper()
	turns := make(chan struct{}, 8)
	equal(r.t, when, concurrently(c.size, func(i int) string {
		turns <- struct{}{}
		defer func() { <-turns }()
		return r.verdict(testbot.NewSignature(c.Key, fmt.Sprintf(`"%s/%d"`, c.URL, i)).Apply(home())).outcome()
	}), fmt.Sprintf("map[verified:%d]", c.size))
}

// spawnWithCrowds starts a Caddy that has fetched the keys of every agent, and returns its site.
func spawnWithCrowds(r *rig, crowds ...crowd) string {
	var list strings.Builder
	for _, c := range crowds {
		list.WriteString(c.list())
	}
	r.keystoreOpts += "\nallow_networks 127.0.0.1"
	site := verdictSite("registry " + r.write("registry.txt", []byte(list.String())))
	r.spawn(site)
	for _, c := range crowds {
		c.expectVerified(r, "at first")
	}
	return site
}

func TestStoredKeysNeedNoFetchSlot(t *testing.T) {
	slow(t)
	r, hanging, healthy := newRig(t), newCrowd(t, 1000), newCrowd(t, 10)
	site := spawnWithCrowds(r, hanging, healthy)
	eventually(t, "all is stored", func() bool { return len(r.storedFiles()) == hanging.size+healthy.size })
	r.kill()

	hanging.hang()
	r.spawn(site)
	hanging.expectVerified(r, "agents on the hanging host")
	healthy.expectVerified(r, "agents on the healthy host")
}

func TestHangingHostLeavesCachedAgentsVerifying(t *testing.T) {
	slow(t)
	r, hanging, healthy := newRig(t), newCrowd(t, 2000), newCrowd(t, 10)
	r.keystoreOpts = "fetch_timeout 1m"
	spawnWithCrowds(r, hanging, healthy)
	hanging.hang()
	for start := time.Now(); time.Since(start) < 70*time.Second && !t.Failed(); time.Sleep(time.Second) {
		healthy.expectVerified(r, fmt.Sprint("agents on the healthy host after ", time.Since(start)))
	}
}
