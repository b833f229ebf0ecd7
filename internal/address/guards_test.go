package address

import (
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func TestClientOfATemplatesIncludeIsUnknown(t *testing.T) {
	r := &http.Request{RemoteAddr: "127.0.0.1:10000", Header: http.Header{"X-Forwarded-For": {"203.0.113.5"}}}
	if got := testProxies.Client(r, true); !got.Addr.IsValid() {
		t.Errorf("an ordinary request from that port has the client %+v", got)
	}
	r.Header.Set("Caddy-Templates-Include", "1")
	if got := testProxies.Client(r, true); got != (Client{}) {
		t.Errorf("an include has the client %+v", got)
	}
}

// A No makes the request an impostor, so only a real answer to our own question may give one.
func TestReplyThatIsNoAnswerIsUnknown(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*dns.Msg)
		want   Answer
	}{
		"no record":        {func(*dns.Msg) {}, No},
		"a referral":       {func(reply *dns.Msg) { reply.RecursionAvailable = false }, Unknown},
		"another question": {func(reply *dns.Msg) { reply.Question[0].Name = "other.test." }, Unknown},
		"an echo":          {func(reply *dns.Msg) { reply.Response = false }, Unknown},
	} {
		conn := testbot.Must(new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0"))
		t.Cleanup(func() { conn.Close() })
		go dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { //nolint:errcheck // It ends when conn is closed.
			reply := new(dns.Msg).SetReply(query)
			reply.RecursionAvailable = true
			test.change(reply)
			_ = w.WriteMsg(reply)
		}))
		got := forwardConfirm(t.Context(), server(conn.LocalAddr().String()), netip.MustParseAddr("192.0.2.7"), []string{"bot.test"})
		if got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}
