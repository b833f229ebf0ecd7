package integration

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// prefill leaves the rig a saved nonce store in which each share holds that many nonces, or as many
// as it may. To send millions of requests instead would take minutes.
func (r *rig) prefill(site string, bot *testbot.Bot, shares map[replay.Share]int) {
	r.spawn(site)
	r.warm(bot)
	r.shutDown()
	store, now := replay.NewMemory(replay.Capacity), time.Now()
	for share, count := range shares {
		for i := range count {
			use := replay.Use{Nonce: replay.NewNonce(share.Name, strconv.Itoa(i)), Share: share, Created: now, Expires: now.Add(time.Hour), Now: now}
			if store.Record(r.t.Context(), &use) != nil {
				break
			}
		}
	}
	path := r.savedNonces()
	if err := errors.Join(os.Remove(path), store.Save(path)); err != nil {
		r.t.Fatal(err)
	}
}

func TestFullShareLeavesOthersVerifying(t *testing.T) {
	slow(t)
	r, greedy, modest := newRig(t), newBot(t), newBot(t)
	site := verdictSite("agent greedy " + greedy.URL + "\nagent modest " + modest.URL)
	r.prefill(site, modest, map[replay.Share]int{{Class: replay.Named, Name: "greedy"}: replay.Capacity*8/10 - 80})
	r.spawn(site)
	first := post(greedy.Signature())
	r.expect("verified", first)
	equal(t, "verdicts", concurrently(100, func(int) string { return r.verdict(greedy.Signature().Apply(home())).outcome() }),
		"map[replay_store_unavailable:21 verified:79]")
	r.warm(modest)
	r.expect("replayed", first)
	equal(t, "log lines", r.logCount("share of the nonce store is full"), 1)
}

func TestDiscoveredAgentsShareATenth(t *testing.T) {
	r, listed, strangers := newRig(t), newBot(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	site := verdictSite("discover\nregistry " + r.write("registry.txt", []byte(listed.URL)))
	r.prefill(site, listed, map[replay.Share]int{{Class: replay.Discovered}: replay.Capacity/10 - 10})
	r.spawn(site)
	equal(t, "verdicts", concurrently(30, func(i int) string {
		return r.verdict(testbot.NewSignature(strangers.Key, fmt.Sprintf(`"%s/%d"`, strangers.URL, i%5)).Apply(home())).outcome()
	}), "map[replay_store_unavailable:20 verified:10]")
	r.warm(listed)
}

func TestRegistryAgentsCannotLockOutAPartner(t *testing.T) {
	slow(t)
	r, partner, first, second := newRig(t), newBot(t), newBot(t), newBot(t)
	r.keystoreOpts = "allow_networks 127.0.0.1"
	site := verdictSite("agent partner " + partner.URL + "\nregistry " + r.write("registry.txt", []byte(first.URL+"\n"+second.URL)))
	r.prefill(site, partner, map[replay.Share]int{
		{Class: replay.Registered, Name: first.ID()}:  replay.Capacity,
		{Class: replay.Registered, Name: second.ID()}: replay.Capacity,
	})
	r.spawn(site)
	r.expect("replay_store_unavailable", first.Signature().Apply(home()))
	r.expect("replay_store_unavailable", second.Signature().Apply(home()))
	r.warm(partner)
}
