package verifier_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"

	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// This server greets the well-known bots that sign their requests.
func Example() {
	v, err := verifier.New(verifier.Config{Hosts: []string{"example.com"}, Catalog: true})
	if err != nil {
		log.Fatal(err)
	}
	defer v.Close()
	hello := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if verdict := verifier.FromContext(r.Context()); verdict.Verified() {
			fmt.Fprintln(w, "hello,", verdict.Name)
		}
	})
	log.Print(http.ListenAndServeTLS(":443", "cert.pem", "key.pem", v.Middleware(hello)))
}

// A crawler that does not sign is proved by the address that it comes from.
func ExampleVerifier_Verify() {
	v, err := verifier.New(verifier.Config{
		Hosts: []string{"example.com"},
		Bots:  []verifier.Bot{{Name: "acme", Purpose: "search", UserAgents: []string{"AcmeBot"}, Addresses: []string{"192.0.2.0/24"}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer v.Close()

	for _, peer := range []string{"192.0.2.7:4711", "203.0.113.9:4711"} {
		r := httptest.NewRequestWithContext(context.Background(), http.MethodGet, "https://example.com/", nil)
		r.RemoteAddr = peer
		r.Header.Set("User-Agent", "Mozilla/5.0 (compatible; AcmeBot/1.0)")
		switch verdict := v.Verify(r); {
		case verdict.Verified():
			fmt.Println(verdict.Name, "is proved by", verdict.Method)
		case verdict.Reason == reason.Impostor:
			fmt.Println("someone pretends to be", verdict.Claim.Name)
		}
	}
	// Output:
	// acme is proved by address
	// someone pretends to be acme
}

// The middleware refuses nothing, so a handler that is only for one partner checks the name itself.
func ExampleVerifier_Middleware() {
	v, err := verifier.New(verifier.Config{
		Hosts:             []string{"example.com"},
		Bots:              []verifier.Bot{{Name: "partner", Keys: `{"kty":"OKP","crv":"Ed25519","x":"O2onvM62pC1io6jQKm8Nc2UyFXcd4kOmOsBIoYtZ2ik"}`}},
		RequireComponents: []string{"@method", "@path", "content-digest"},
		TrustedProxies:    []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer v.Close()
	orders := v.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if verifier.FromContext(r.Context()).Name != "partner" {
			w.Header().Set("Accept-Signature", v.AcceptSignature(r))
			w.WriteHeader(http.StatusForbidden)
		}
	}))

	w := httptest.NewRecorder()
	orders.ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "https://example.com/orders", nil))
	fmt.Println(w.Code, w.Header().Get("Accept-Signature"))
	// Output: 403 sig1=("@authority" "signature-agent";key="sig1" "@method" "@path");created;expires;tag="web-bot-auth"
}

// Two sites share one store, which keeps their nonces through a restart.
func ExampleNewStore() {
	folder, err := os.UserCacheDir()
	if err != nil {
		log.Fatal(err)
	}
	store, err := verifier.NewStore(verifier.StoreConfig{NonceFile: folder + "/myserver/nonces"})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	mux := http.NewServeMux()
	for _, host := range []string{"example.com", "example.org"} {
		v, err := verifier.New(verifier.Config{Hosts: []string{host}, Crawlers: true, Store: store})
		if err != nil {
			log.Print(err)
			return
		}
		mux.Handle(host+"/", v.Middleware(http.FileServer(http.Dir(host))))
	}
	log.Print(http.ListenAndServeTLS(":443", "cert.pem", "key.pem", mux))
}
