// Package verifier tells which bot sent an HTTP request, by the best proof that the request offers:
// a Web Bot Auth signature (RFC 9421), a TLS client certificate, or the bot's published addresses.
//
// Make a [Verifier] with [New], wrap your handler in [Verifier.Middleware], and read each request's
// [Verdict] with [FromContext]:
//
//	v, err := verifier.New(verifier.Config{Hosts: []string{"example.com"}, Catalog: true})
//	if err != nil {
//		log.Fatal(err)
//	}
//	defer v.Close()
//	handler := v.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
//		if verdict := verifier.FromContext(r.Context()); verdict.Verified() {
//			fmt.Fprintln(w, "hello,", verdict.Name)
//		}
//	}))
//
// The package refuses nothing by itself. It fetches and refreshes keys and address lists in the
// background. To keep those through a restart, to share them among several verifiers, or to share
// nonces among several servers, make a [Store] with [NewStore], and set it in [Config].
//
// To audit the package, start at the method decide in verify.go.
package verifier
