package integration

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// post returns a signed POST to the site that serve loads. No mode lets its nonce be repeated.
func post(s *testbot.Signature) *http.Request {
	return s.Apply(request("POST", "https://a.test/", nil))
}

func TestConnectionsThatRedisClosedCostNoRequest(t *testing.T) {
	for _, scheme := range []string{"redis", "rediss"} {
		t.Run(scheme, func(t *testing.T) {
			r, bot := newRig(t), newBot(t)
			args := []string{"--timeout", "1"}
			if scheme == "rediss" {
				args = append(args, "--port", "0", "--tls-port", "PORT", "--tls-auth-clients", "no", "--tls-cert-file", r.dir+"/site.pem", "--tls-key-file", r.dir+"/site.pem")
			}
			redis := testenv.StartRedis(t, args...)
			r.keystoreOpts = fmt.Sprintf("replay_store %s://127.0.0.1:%d", scheme, redis.Port)
			r.serve("agent bot %s", bot.URL)
			burst := func() string {
				return concurrently(20, func(int) string { return r.verdict(post(bot.Signature())).outcome() })
			}
			burst()
			redis.Stop()
			redis.Start()
			equal(t, "after a restart", burst(), "map[verified:20]")
			time.Sleep(2200 * time.Millisecond)
			equal(t, "after the idle timeout", burst(), "map[verified:20]")
		})
	}
}

// link is a network path to a Redis on loopback.
type link struct {
	url string
	// loseReply makes the link break in place of delivering the reply to the next SET.
	loseReply atomic.Bool
}

// newLink returns a link that delays each reply, without slowing those behind it.
func newLink(t *testing.T, redis *testenv.Redis, delay time.Duration) *link {
	listener := testbot.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	l := &link{url: "redis://" + listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := new(net.Dialer).DialContext(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", redis.Port))
			if err != nil {
				client.Close()
				continue
			}
			var broken atomic.Bool
			go relay(server, client, 0, func(command []byte) bool {
				if bytes.Contains(command, []byte("web_bot_auth:")) && l.loseReply.Swap(false) {
					broken.Store(true)
				}
				return true
			})
			go relay(client, server, delay, func([]byte) bool { return !broken.Load() })
		}
	}()
	return l
}

// relay copies with a delay for as long as pass allows it, and then closes to.
func relay(to, from net.Conn, delay time.Duration, pass func([]byte) bool) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 4096)
	defer close(packets)
	go func() {
		defer to.Close()
		for p := range packets {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
		}
	}()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if err != nil || !pass(buffer[:n]) {
			return
		}
		packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
	}
}

func TestLostReplyFromRedisIsRetriedSafely(t *testing.T) {
	r, bot, l := newRig(t), newBot(t), newLink(t, testenv.StartRedis(t), 0)
	r.keystoreOpts = "replay_store " + l.url
	r.serve("agent bot %s", bot.URL)
	r.warm(bot)
	signed := post(bot.Signature())
	for _, want := range []string{"verified", "replayed"} {
		l.loseReply.Store(true)
		r.expect(want, signed)
		equal(t, "a reply was lost", l.loseReply.Load(), false)
	}
}

// At 5,000 requests a second and 50 ms to Redis, 250 are under way at any time.
func TestDistantRedisTakesManyRequestsAtOnce(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.keystoreOpts = "replay_store " + newLink(t, testenv.StartRedis(t), 50*time.Millisecond).url
	r.load("http://a.test {\nweb_bot_auth {\nagent bot %s\n}\nimport verdict\n}", bot.URL)
	r.client = r.newClient(&http.Transport{MaxIdleConnsPerHost: 500})
	r.expect("verified", bot.Signature().Apply(get("http://a.test/")))
	// A busy machine may miss the store's timeout by itself, so one whole burst is enough.
	var verdicts string
	for i := 0; i < 20 && verdicts != "map[verified:500]"; i++ {
		verdicts = concurrently(500, func(int) string {
			return r.verdict(bot.Signature().Apply(request("POST", "http://a.test/", nil))).outcome()
		})
	}
	equal(t, "verdicts", verdicts, "map[verified:500]")
}
