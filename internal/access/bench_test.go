package access

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// BenchmarkLongLists has n bots, each of which is required by name and has a limit of its own, and n
// blocked URLs. The last of the bots asks.
func BenchmarkLongLists(b *testing.B) {
	for _, n := range []int{10, 1000, 10_000} {
		var config Config
		for i := range n {
			name := fmt.Sprint("bot", i)
			config.Bots = append(config.Bots, verifier.Bot{Name: name, URL: "https://" + name + ".example/keys"})
			config.Require, config.Block = append(config.Require, name), append(config.Block, "https://"+name+".invalid")
			config.Limits = append(config.Limits, Limit{Who: []string{name}, Rate: "100000000/s"})
		}
		b.Run(fmt.Sprint("new/", n), func(b *testing.B) {
			for b.Loop() {
				testbot.Must(New(config))
			}
		})
		b.Run(fmt.Sprint("decide/", n), func(b *testing.B) {
			rules, last := testbot.Must(New(config)), config.Bots[n-1]
			verdict := &verifier.Verdict{Name: last.Name, Agent: last.URL, Method: verifier.BySignature}
			request := &Request{Verdict: verdict, Method: http.MethodGet, Target: "/"}
			for b.Loop() {
				if rules.Require(request).Status != 0 || rules.Decide(request).Status != 0 {
					b.Fatal("the bot was refused")
				}
			}
		})
	}
}
