package integration

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// digestSite proxies to an upstream that answers with the outcome, and the digest of what it received.
func digestSite(t *testing.T, bot *testbot.Bot) string {
	return fmt.Sprintf(`https://a.test {
		import tls
		web_bot_auth {
			agent bot %s
			max_body 1MiB
		}
		reverse_proxy %s {
			header_up Outcome {http.webbotauth.status}:{http.webbotauth.reason}
		}
	}`, bot.URL, upstream(t, func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		fmt.Fprint(w, req.Header.Get("Outcome"), " ", sha256Field(string(body)))
	}))
}

func randomText(n int) string {
	text := make([]byte, n)
	rand.Read(text)
	return string(text)
}

func TestUpstreamGetsEveryBodyWhole(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.load("%s", digestSite(t, bot))
	clients := r.protocols()
	clients["Expect"] = r.newClient(&http.Transport{ExpectContinueTimeout: time.Hour})
	body, atLimit, overLimit := randomText(100_000), randomText(1<<20), randomText(1<<20+1)

	for _, test := range []struct{ name, signed, sent, want string }{
		{"intact", body, body, "verified:"},
		{"empty", "", "", "verified:"},
		{"at the limit", atLimit, atLimit, "verified:"},
		{"changed", body, body[1:] + "x", "invalid:bad_digest"},
		{"truncated", body, body[:50_000], "invalid:bad_digest"},
		{"removed", body, "", "invalid:bad_digest"},
		{"over the limit", overLimit, overLimit, "unverified:body_too_large"},
	} {
		for name, client := range clients {
			for _, length := range []int64{int64(len(test.sent)), -1} {
				req := request("POST", "https://a.test/", strings.NewReader(test.sent), "Content-Digest", sha256Field(test.signed))
				if req.ContentLength = length; name == "Expect" {
					req.Header.Set("Expect", "100-continue")
				}
				got := r.doWith(client, bot.Signature().Cover("content-digest").Apply(req))
				equal(t, fmt.Sprint(test.name, " over ", name, " with length ", length), got.body, test.want+" "+sha256Field(test.sent))
			}
		}
	}
	eventually(t, "the budget is given back", func() bool { return r.metric("buffered_body_bytes") == 0 })
}

func TestBodyCutShortOnTheWire(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	r.serve("agent bot %s", bot.URL)
	r.warm(bot)
	signed := withDigest(bot.Signature(), "https://a.test/", "whole")
	got := r.sendRaw("POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 9\r\n" + headerLines(signed) + "\r\nwhole")
	equal(t, "outcome", r.decode(got).outcome(), "bad_digest")
}

// streaming starts req with a body that the test writes. The function ends it and returns the answer.
func (r *rig) streaming(req *http.Request, length int) (io.Writer, func() reply) {
	reader, writer := io.Pipe()
	req.Body, req.GetBody, req.ContentLength = reader, nil, int64(length)
	answer := make(chan reply)
	go func() { answer <- r.do(req) }()
	return writer, func() reply {
		writer.Close()
		return <-answer
	}
}

func TestOnlyGenuineRequestsAreBuffered(t *testing.T) {
	r, bot := newRig(t), newBot(t)
	arrived := make(chan struct{})
	r.load("https://a.test {\nimport tls\nweb_bot_auth {\nagent bot %s\n}\nreverse_proxy %s\n}", bot.URL,
		upstream(t, func(_ http.ResponseWriter, req *http.Request) {
			arrived <- struct{}{}
			_, _ = io.Copy(io.Discard, req.Body)
		}))
	unsigned := request("POST", "https://a.test/", nil, "Content-Digest", sha256Field("x"))
	for _, req := range []*http.Request{unsigned, withDigest(forged(bot), "https://a.test/", "x")} {
		body, finish := r.streaming(req, -1)
		fmt.Fprint(body, "x")
		<-arrived // though the body has not ended
		equal(t, "buffered", r.metric("buffered_body_bytes"), 0)
		finish()
	}
}

// TestStalledSendersLoseTheirBuffers has one whose body is proxied, and one that is refused.
func TestStalledSendersLoseTheirBuffers(t *testing.T) {
	slow(t)
	r, bot := newRig(t), newBot(t)
	r.spawn(digestSite(t, bot) + "\n" + strings.Replace(verdictSite("require *\nagent bot "+bot.URL), "a.test", "b.test", 1))
	content := randomText(1 << 20)
	proxied, finish := r.streaming(withDigest(bot.Signature(), "https://a.test/", content), len(content))
	refused, finishRefused := r.streaming(withDigest(bot.Signature(), "https://b.test/", content), len(content))
	const sent, chunk = 100_000, 32 << 10
	fmt.Fprint(io.MultiWriter(proxied, refused), content[:sent])
	eventually(t, "what was sent is held, and not what was declared", func() bool { return r.metric("buffered_body_bytes") == 8*chunk })
	eventually(t, "all is given back but the chunk being read into", func() bool {
		time.Sleep(200 * time.Millisecond)
		return r.metric("buffered_body_bytes") == chunk
	})
	time.Sleep(200 * time.Millisecond) // for the refusal to arrive before the client gives up its body
	equal(t, "refusal", finishRefused().status, http.StatusServiceUnavailable)
	fmt.Fprint(proxied, content[sent:])
	equal(t, "answer", finish().body, "unverified:busy "+sha256Field(content))
}

// stallUpload sends all but the last byte of a body to http://a.test, or as much as the server takes.
func (r *rig) stallUpload(signed *http.Request, client, body string) {
	conn := testbot.Must(new(net.Dialer).DialContext(r.t.Context(), "tcp", fmt.Sprint("127.0.0.1:", r.http)))
	r.t.Cleanup(func() { conn.Close() })
	_ = conn.SetWriteDeadline(time.Now().Add(2 * time.Second))
	fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: a.test\r\nX-Forwarded-For: %s\r\nContent-Length: %d\r\n%s\r\n", client, len(body), headerLines(signed))
	_, _ = io.WriteString(conn, body[:len(body)-1])
}

// Eight bodies of 8 MiB are all that one agent may have buffered.
func TestStalledUploadsLeaveRoomForTheAgent(t *testing.T) {
	const url = "http://a.test/"
	body := strings.Repeat("x", 8<<20)
	for name, test := range map[string]struct{ spent, redis, noNonce bool }{
		"a spent signature from many clients":  {spent: true},
		"the same with Redis":                  {spent: true, redis: true},
		"fresh signatures from one client":     {},
		"a reusable signature from one client": {noNonce: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, bot := newRig(t), newBot(t)
			if r.global = trustLoopback; test.redis {
				r.keystoreOpts = "replay_store " + setOnlyRedis(t)
			}
			r.load("http://a.test {\nweb_bot_auth {\nagent bot %s\nrequire bot\n}\n}", bot.URL)
			send := func(req *http.Request) int {
				req.Header.Set("X-Forwarded-For", remotePeer)
				defer req.Header.Del("X-Forwarded-For")
				return r.do(req).status
			}
			spent := withDigest(bot.Signature(), url, body)
			equal(t, "at first", send(spent), http.StatusOK)

			concurrently(8, func(i int) string {
				switch {
				case test.spent:
					r.stallUpload(spent, fmt.Sprint("203.0.113.", i+1), body)
				case test.noNonce:
					r.stallUpload(withDigest(bot.Signature().Without("nonce"), url, body), "203.0.113.1", body)
				default:
					r.stallUpload(withDigest(bot.Signature(), url, body), "203.0.113.1", body)
				}
				return ""
			})
			held := -1.0
			eventually(t, "the server has read what it will", func() bool {
				time.Sleep(100 * time.Millisecond)
				before := held
				held = r.metric("buffered_body_bytes")
				return held == before
			})
			equal(t, "bytes are held for a spent signature", test.spent && held > 0, false)
			equal(t, "the agent's own request", send(withDigest(bot.Signature(), url, body)), http.StatusOK)
		})
	}
}
