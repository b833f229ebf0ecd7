package integration

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// use is one sending of a signature.
type use struct{ method, peer, forwardedFor string }

// send sends the signature of signed to a server with proxyProtocol.
func (u use) send(r *rig, signed *http.Request) string {
	r.t.Helper()
	req := sentTo(signed, signed.URL.String())
	if req.Method = u.method; u.forwardedFor != "" {
		req.Header.Set("X-Forwarded-For", u.forwardedFor)
	}
	return r.doWith(r.from(u.peer), req).header.Get("Outcome")
}

// graceSite has the default at /, and each other mode at a path of its name. It answers in a
// header, for the sake of HEAD.
func graceSite(bot *testbot.Bot) string {
	return fmt.Sprintf(`https://a.test {
		import tls
		web_bot_auth / {
			agent bot %s
		}
		web_bot_auth /once {
			agent bot %[1]s
			nonce once
		}
		web_bot_auth /required {
			agent bot %[1]s
			nonce required
		}
		web_bot_auth /agent-once {
			agent bot %[1]s {
				nonce once
			}
		}
		header Outcome {http.webbotauth.reason}{http.webbotauth.name}
	}`, bot.URL)
}

// onEachStore runs test on one node with nonces in memory, and on two nodes with a Redis user that may only SET.
func onEachStore(t *testing.T, test func(t *testing.T, bot *testbot.Bot, first, second *rig)) {
	start := func(t *testing.T, bot *testbot.Bot, options string) *rig {
		r := newRig(t)
		r.global, r.keystoreOpts = proxyProtocol, options
		r.spawn(graceSite(bot))
		return r
	}
	t.Run("memory", func(t *testing.T) {
		bot := newBot(t)
		r := start(t, bot, "")
		test(t, bot, r, r)
	})
	t.Run("Redis", func(t *testing.T) {
		bot, options := newBot(t), "replay_store "+setOnlyRedis(t)
		test(t, bot, start(t, bot, options), start(t, bot, options))
	})
}

// setOnlyRedis starts a Redis with the user that the docs describe, and returns its URL.
func setOnlyRedis(t *testing.T) string {
	redis := testenv.StartRedis(t, "--user", "caddy", "on", ">secret", "~web_bot_auth:*", "+set", "--user", "default", "off")
	return fmt.Sprint("redis://caddy:secret@127.0.0.1:", redis.Port)
}

func TestWhoMayRepeatANonce(t *testing.T) {
	const otherPeer = "198.51.100.2"
	direct, proxied := use{"GET", remotePeer, ""}, use{"GET", trustedProxy, remotePeer}
	onEachStore(t, func(t *testing.T, bot *testbot.Bot, first, second *rig) {
		for _, test := range []struct {
			name, path    string
			first, second use
			want          string
		}{
			{"the same client", "/", direct, direct, "bot"},
			{"with HEAD", "/", direct, use{"HEAD", remotePeer, ""}, "bot"},
			{"with GET after POST, as for a 303", "/", use{"POST", remotePeer, ""}, direct, "bot"},
			{"behind a trusted proxy", "/", proxied, proxied, "bot"},
			{"behind two trusted proxies", "/", proxied, use{"GET", trustedProxy, remotePeer + ", " + trustedProxy}, "bot"},
			{"over IPv6", "/", use{"GET", trustedProxy, "2001:db8::1"}, use{"GET", trustedProxy, "2001:db8::1"}, "bot"},

			{"with POST", "/", direct, use{"POST", remotePeer, ""}, "replayed"},
			{"with DELETE", "/", direct, use{"DELETE", remotePeer, ""}, "replayed"},
			{"another client", "/", direct, use{"GET", otherPeer, ""}, "replayed"},
			{"another client of the same proxy", "/", proxied, use{"GET", trustedProxy, otherPeer}, "replayed"},
			{"another client that names the first", "/", direct, use{"GET", otherPeer, remotePeer}, "replayed"},
			{"one that names the first to a proxy", "/", proxied, use{"GET", trustedProxy, remotePeer + ", " + otherPeer}, "replayed"},
			{"a CDN that is not trusted", "/", use{"GET", otherPeer, remotePeer}, use{"GET", otherPeer, remotePeer}, "replayed"},
			{"that CDN, only the first time", "/", use{"GET", otherPeer, remotePeer}, use{"GET", otherPeer, ""}, "replayed"},
			{"that CDN, only the second time", "/", use{"GET", otherPeer, ""}, use{"GET", otherPeer, remotePeer}, "replayed"},
			{"an unknown address", "/", use{"GET", trustedProxy, "unknown"}, use{"GET", trustedProxy, "unknown"}, "replayed"},

			{"nonce once", "/once", direct, direct, "replayed"},
			{"nonce required", "/required", direct, direct, "replayed"},
			{"the agent's own nonce once", "/agent-once", direct, direct, "replayed"},
		} {
			signed := bot.Signature().Apply(get("https://a.test" + test.path))
			equal(t, test.name+", at first", test.first.send(first, signed), "bot")
			equal(t, test.name, test.second.send(second, signed), test.want)
		}

		signed := bot.Signature().Apply(home())
		direct.send(first, signed)
		for range 2 {
			equal(t, "a thief", use{"GET", otherPeer, ""}.send(second, signed), "replayed")
			equal(t, "the first client after the thief", direct.send(second, signed), "bot")
		}
	})
}

func TestGraceEndsTenSecondsAfterTheFirstUse(t *testing.T) {
	slow(t)
	onEachStore(t, func(t *testing.T, bot *testbot.Bot, first, second *rig) {
		client, signed := use{"GET", remotePeer, ""}, bot.Signature().Apply(home())
		equal(t, "at first", client.send(first, signed), "bot")
		time.Sleep(5 * time.Second)
		equal(t, "after 5 seconds", client.send(second, signed), "bot")
		time.Sleep(7 * time.Second)
		equal(t, "after 12 seconds", client.send(second, signed), "replayed")
	})
}

func TestGraceCanBeNamed(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	for _, options := range []string{"\nnonce grace", " {\nnonce grace\n}\nnonce once"} {
		r.serve("agent bot %s%s", bot.URL, options)
		signed := bot.Signature().Apply(home())
		r.expect("verified", signed)
		r.expect("verified", signed)
	}
}

func TestBotFollowsARedirect(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load("https://localhost {\nimport tls\nweb_bot_auth {\nagent bot %s\n}\nredir /old /older\nredir /older /new\nimport verdict\n}", bot.URL)
	url := fmt.Sprintf("https://localhost:%d/old", r.https)
	r.client.CheckRedirect = nil
	r.expect("verified", bot.Signature().Apply(get(url)))

	headers, err := caddyCommand(t, "web-bot-auth", "sign", "--key", r.write("bot.pem", bot.Key.PrivatePEM()), "--agent", bot.URL, url).Output()
	equal(t, "sign", err, nil)
	curl := exec.CommandContext(t.Context(), testenv.Program(t, "curl"), "-q", "-sSL", "--noproxy", "*", "--cacert", r.dir+"/ca.pem", "-H", "@-", url)
	curl.Stdin = bytes.NewReader(headers)
	page, err := curl.Output()
	equal(t, "curl", err, nil)
	equal(t, "sign | curl -L", r.decode(reply{body: string(page)}).outcome(), "verified")
}

func TestSecondCaddyHopVerifies(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.global = trustLoopback
	r.load(`https://a.test {
		import tls
		web_bot_auth {
			agent bot %s
			require bot
		}
		reverse_proxy 127.0.0.1:%d
	}
	http://a.test {
		web_bot_auth {
			agent bot %[1]s
		}
		import verdict
	}`, bot.URL, r.http)
	r.expect("verified", bot.Signature().Apply(home("X-Forwarded-For", remotePeer)))
}

// deafConn delivers no packet until it is told to, so a QUIC handshake on it cannot finish.
type deafConn struct {
	net.PacketConn
	hear chan struct{}
}

func (c deafConn) ReadFrom(p []byte) (int, net.Addr, error) {
	<-c.hear
	return c.PacketConn.ReadFrom(p)
}

// earlyDataClient returns an HTTP/3 client that resumes a session, and whose handshake waits for finish.
func (r *rig) earlyDataClient() (client *http.Client, finish func()) {
	sessions, resumer := tls.NewLRUClientSessionCache(1), r.protocols()["HTTP/3.0"]
	resumer.Transport.(*http3.Transport).TLSClientConfig.ClientSessionCache = sessions
	r.doWith(resumer, get("https://a.test/ticket"))
	eventually(r.t, "a session ticket arrives", func() bool { _, ok := sessions.Get("a.test"); return ok })

	conn := deafConn{testbot.Must(new(net.ListenConfig).ListenPacket(r.t.Context(), "udp", "127.0.0.1:0")), make(chan struct{})}
	transport := &http3.Transport{
		TLSClientConfig: &tls.Config{RootCAs: ca.Pool(), ClientSessionCache: sessions},
		Dial: func(ctx context.Context, _ string, tlsConfig *tls.Config, config *quic.Config) (*quic.Conn, error) {
			return quic.DialEarly(ctx, conn, &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: r.https}, tlsConfig, config)
		},
	}
	finish = sync.OnceFunc(func() { close(conn.hear) })
	r.t.Cleanup(func() {
		finish()
		transport.Close()
		conn.Close()
	})
	return &http.Client{Transport: transport, Timeout: time.Minute}, finish
}

// Anyone who records early data can send it again, but cannot finish the handshake.
func TestSignedEarlyDataWaitsForItsHandshake(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	var seen sync.Map
	app := upstream(t, func(w http.ResponseWriter, req *http.Request) {
		seen.Store(req.URL.Path, true)
		fmt.Fprint(w, req.Header.Get("Outcome"))
	})
	arrived := func(path string) bool { _, ok := seen.Load(path); return ok }
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\nnonce once\n}\nreverse_proxy %s {\nheader_up Outcome {http.webbotauth.status}\n}\n}", bot.URL, app)
	equal(t, "over TCP", r.do(bot.Signature().Apply(home())).body, "verified")

	client, finish := r.earlyDataClient()
	early := func(req *http.Request) <-chan reply {
		req = sentTo(req, req.URL.String())
		req.Method = http3.MethodGet0RTT
		answer := make(chan reply, 1)
		go func() { answer <- r.doWith(client, req) }()
		return answer
	}
	patient, overtaken := bot.Signature().Apply(get("https://a.test/patient")), bot.Signature().Apply(get("https://a.test/overtaken"))
	patientAnswer, overtakenAnswer, personAnswer := early(patient), early(overtaken), early(get("https://a.test/person"))
	eventually(t, "an unsigned request in early data passes", func() bool { return arrived("/person") })
	time.Sleep(200 * time.Millisecond)
	equal(t, "a signed request passed before its handshake", arrived("/patient") || arrived("/overtaken"), false)
	equal(t, "a nonce that has been only in early data", r.do(overtaken).body, "verified")

	finish()
	equal(t, "the unsigned request", (<-personAnswer).body, "unsigned")
	equal(t, "the overtaken request is verified too", (<-overtakenAnswer).body == "verified", false)
	got := <-patientAnswer
	if got.status == http.StatusTooEarly {
		got = r.doWith(client, patient)
	}
	equal(t, "after the handshake", got.body, "verified")
}
