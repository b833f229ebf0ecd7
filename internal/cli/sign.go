package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

type signOptions struct {
	signerOptions
	method, body string
}

func signCommand() *cobra.Command {
	var o signOptions
	cmd := &cobra.Command{
		Use:   "sign --key FILE [--agent URL] TARGET",
		Short: "Prints the headers that sign one request",
		Long: `Prints the header lines that sign a request to the URL TARGET, ready for curl -H @-.
They have a nonce, so they work once. Nothing is sent.`,
		Example: `  caddy web-bot-auth sign --key bot.pem --agent https://bot.example https://example.com/ |
    curl -H @- https://example.com/
  caddy web-bot-auth sign --key bot.pem --component @path --body order.json https://example.com/orders |
    curl -H @- --data-binary @order.json https://example.com/orders`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	o.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&o.method, "method", "X", "", "the request's method (default GET, or POST with --body)")
	flags.StringVar(&o.body, "body", "", "`FILE` of the body to cover with Content-Digest; - is standard input")
	return cmd
}

func (o *signOptions) run(cmd *cobra.Command, target string) error {
	if o.body != "" {
		o.config.Components = append(o.config.Components, "content-digest")
	}
	config, err := o.signerConfig()
	if err != nil {
		return err
	}
	s, err := signer.New(config)
	if err != nil {
		return err
	}
	if s.CoversBody() && o.body == "" {
		return errors.New("to cover content-digest, give the body with --body")
	}
	r, err := o.request(cmd, target)
	if err != nil {
		return err
	}
	if err := s.Sign(r); errors.Is(err, httpsig.ErrAbsent) {
		return fmt.Errorf("%w; give a header with --header, and a query parameter in the URL", err)
	} else if err != nil {
		return err
	}
	input := r.Header.Get("Signature-Input")
	if coversPath.MatchString(input) && dotSegment.MatchString(target) {
		return fmt.Errorf("curl would respell the path that is signed; use this target for both: %s", withoutDotSegments(target))
	}
	if (coversPath.MatchString(input) && rawInPath.MatchString(target)) || (coversQuery.MatchString(input) && rawInQuery.MatchString(target)) {
		cmd.PrintErrf("The URL is signed percent-encoded, so send the request to %s://%s%s\n", r.URL.Scheme, Printable(r.URL.Host), r.URL.RequestURI())
	}
	var out strings.Builder
	_ = r.Header.Write(&out) // into memory
	_, err = io.WriteString(cmd.OutOrStdout(), strings.ReplaceAll(out.String(), "\r\n", "\n"))
	return err
}

var (
	coversPath  = regexp.MustCompile(`"@(path|target-uri|request-target)"`)
	coversQuery = regexp.MustCompile(`"@(query|target-uri|request-target)"`)
	dotSegment  = regexp.MustCompile(`^[^?#]*/\.\.?([/?#]|$)`)
	rawInPath   = regexp.MustCompile(`^[^?#]*[^!-~]`)
	rawInQuery  = regexp.MustCompile(`^[^#]*\?[^#]*[^!-~]`)
)

func withoutDotSegments(target string) *url.URL {
	u, _ := url.Parse(target) // a request was made of it
	return u.ResolveReference(u)
}

// request returns the request that curl will send.
func (o *signOptions) request(cmd *cobra.Command, target string) (*http.Request, error) {
	method, content := http.MethodGet, []byte(nil)
	if o.body != "" {
		file, err := open(cmd, o.body)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if content, err = io.ReadAll(file); err != nil {
			return nil, err
		}
		method = http.MethodPost
	}
	r, err := http.NewRequestWithContext(cmd.Context(), cmp.Or(o.method, method), target, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	if r.URL.Host == "" {
		return nil, fmt.Errorf("the target %q is not a URL such as https://example.com/", target)
	}
	// curl sends characters such as "|" as they are written, where net/url would escape them.
	if path := r.URL.RawPath; !strings.HasPrefix(path, "//") {
		r.URL.Opaque = path
	}
	if r.Header, err = o.header(); err != nil {
		return nil, err
	}
	r.Host = cmp.Or(r.Header.Get("Host"), r.Host)
	return r, nil
}
