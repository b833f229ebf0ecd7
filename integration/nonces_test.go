package integration

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

const oneOfAHundred = "map[replayed:99 verified:1]"

// sendCopies sends 100 copies of req at once, spread over the rigs.
func sendCopies(req *http.Request, rigs ...*rig) string {
	return concurrently(100, func(i int) string { return rigs[i%len(rigs)].verdict(req.Clone(req.Context())).outcome() })
}

func TestReplayOnOneNode(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.serve("agent bot %s\nnonce once", bot.URL)
	r.expect("bad_signature", forged(bot).Param("nonce", "n").Apply(home()))
	req := bot.Signature().Param("nonce", "n").Apply(home())
	equal(t, "copies", sendCopies(req, r), oneOfAHundred)

	r.serve("agent renamed %s\nnonce once\nclock_skew 2m", bot.URL)
	equal(t, "copies after a reload", sendCopies(req, r), "map[replayed:100]")
}

// TestReplayAcrossAReload holds half of the copies in the old config while the new one takes the rest.
func TestReplayAcrossAReload(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	release := make(chan struct{})
	bot.Handle(func(w http.ResponseWriter, _ *http.Request) {
		<-release
		fmt.Fprint(w, bot.Key.JWK())
	})
	r.keystoreOpts = "fetch_timeout 1m"
	r.serve("agent bot %s\nnonce once", bot.URL)
	req, reloaded := bot.Signature().Apply(home()), make(chan struct{})
	outcomes := make(chan string)
	go func() {
		outcomes <- concurrently(100, func(i int) string {
			if i%2 == 0 {
				<-reloaded
			}
			return r.verdict(req.Clone(req.Context())).outcome()
		})
	}()
	waiting := func(n int) func() bool {
		return func() bool { return strings.Count(allStacks(), "caddyhttp.(*Server).ServeHTTP(") == n }
	}
	eventually(t, "half wait in the old config", waiting(50))
	r.serve("agent bot %s\nnonce once", bot.URL)
	close(reloaded)
	eventually(t, "half wait in the new one", waiting(100))
	close(release)
	equal(t, "copies", <-outcomes, oneOfAHundred)
}

func TestNonceOutlivesTheMostLenientSkew(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load(`https://a.test {
		import tls
		web_bot_auth /strict {
			agent bot %s
			clock_skew 0s
		}
		web_bot_auth /lenient {
			agent bot %[1]s
			nonce once
		}
		import verdict
	}`, bot.URL)
	r.expect("verified", bot.Signature().Apply(get("https://a.test/strict")))
	req := bot.Signature().Valid(0, time.Second).Apply(get("https://a.test/strict"))
	r.expect("verified", req)
	time.Sleep(3 * time.Second)
	r.expect("replayed", sentTo(req, "https://a.test/lenient"))
}

func TestReplayAcrossProcesses(t *testing.T) {
	a, b, bot := newRig(t), newRig(t), newBot(t)
	const password = "p@ss/w#rd %3F"
	redis := testenv.StartRedis(t, "--port", "0", "--tls-port", "PORT", "--tls-auth-clients", "no", "--requirepass", password,
		"--tls-cert-file", a.dir+"/site.pem", "--tls-key-file", a.dir+"/site.pem")
	t.Setenv("REDIS_PASSWORD", password)
	for _, r := range []*rig{a, b} {
		r.keystoreOpts = fmt.Sprint("replay_store rediss://:{env.REDIS_PASSWORD}@localhost:", redis.Port)
		r.spawn(verdictSite("nonce once\nagent bot " + bot.URL))
		r.warm(bot)
		// Connections made in advance keep 100 handshakes from competing with the store's timeout.
		concurrently(50, func(int) string { return r.verdict(bot.Signature().Apply(home())).Status })
	}
	a.expect("bad_signature", forged(bot).Param("nonce", "n").Apply(home()))
	req := bot.Signature().Param("nonce", "n").Apply(home())
	equal(t, "copies", sendCopies(req, a, b), oneOfAHundred)

	a.kill()
	a.spawn(verdictSite("nonce once\nagent bot " + bot.URL))
	a.expect("replayed", req)

	a.kill()
	t.Setenv("REDIS_PASSWORD", password+"wrong")
	a.spawn(verdictSite("nonce once\nagent bot " + bot.URL))
	a.expect("replay_store_unavailable", bot.Signature().Apply(home()))
	contains(t, a.log(), "WRONGPASS")
	if text := a.log() + a.do(get(a.adminURL("/config/"))).body; strings.Contains(text, "w#rd") || strings.Contains(text, "w%23rd") {
		t.Errorf("the password is in the log or the config:\n%s", text)
	}
}

func TestRedisOutage(t *testing.T) {
	redis := testenv.StartRedis(t)
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "replay_store " + redis.URL()
	r.serve("agent bot %s", bot.URL)
	r.warm(bot)

	redis.Stop()
	for range 50 {
		equal(t, "status", r.expect("replay_store_unavailable", bot.Signature().Apply(home())).Status, "unverified")
	}
	r.expect("unsigned", home())
	r.expect("verified", bot.Signature().Without("nonce").Apply(home()))

	redis.Start()
	eventually(t, "the store recovers", func() bool { return r.verdict(bot.Signature().Apply(home())).Verified })
	equal(t, "lines on failing", r.logCount("replay store is failing"), 1)
	equal(t, "lines on recovering", r.logCount("replay store has recovered"), 1)
}

func TestSilentRedisTimesOut(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	silent := testbot.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer silent.Close()
	r.keystoreOpts = "replay_store redis://" + silent.Addr().String() + "?read_timeout=-1"
	r.serve("agent bot %s", bot.URL)
	equal(t, "verdicts", concurrently(100, func(int) string { return r.verdict(bot.Signature().Apply(home())).outcome() }),
		"map[replay_store_unavailable:100]")
}
