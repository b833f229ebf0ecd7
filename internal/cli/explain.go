package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/directory"
	"github.com/caddy-web-bot-auth/webbotauth/internal/explain"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

type explainOptions struct {
	verifier    *verifier.Verifier
	key, caFile string
	networks    []string
	at          int64
	json        bool
	fetchErr    error // why a directory was unavailable, which no verdict tells
}

func explainCommand() *cobra.Command {
	o := explainOptions{verifier: verifier.New()}
	cmd := &cobra.Command{
		Use:   "explain [--key FILE] [--at UNIX] [FILE]",
		Short: "Verifies a raw HTTP request and explains the verdict",
		Long: `Reads a raw HTTP request from FILE or standard input, and prints the verdict, each check, the
signature base and the likely cause of a failure. The scheme is https, any host and agent
will do, and nonces are not recorded. Without --key it fetches the keys that the request's
Signature-Agent names, from public addresses only. The exit status is 0 only if verified.`,
		Example: "  caddy web-bot-auth explain request.txt\n  caddy web-bot-auth explain --key bot.pem --at 1767225600 < request.txt",
		Args:    cobra.MaximumNArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return o.run(cmd, append(args, "-")[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.key, "key", "", "verify with the keys in this `FILE`, and fetch nothing")
	flags.Int64Var(&o.at, "at", 0, "verify as of this `UNIX` time, in seconds (default now)")
	flags.StringVar(&o.caFile, "ca-file", "", caFileUsage)
	flags.StringSliceVar(&o.networks, "allow-networks", nil, "non-public `CIDR` ranges that the fetch may reach")
	flags.DurationVar(&o.verifier.MaxLifetime, "max-lifetime", verifier.DefaultMaxLifetime, "the most that expires may be after created")
	flags.BoolVar(&o.verifier.AllowTestKeys, "allow-test-keys", false, "accept the example keys of RFC 9421")
	flags.BoolVar(&o.json, "json", false, "print JSON")
	return cmd
}

func (o *explainOptions) run(cmd *cobra.Command, path string) error {
	o.verifier.Nonce = verifier.NonceIgnore
	trust := o.trustDirectories
	if o.key != "" {
		trust = o.trustFile
	}
	if err := trust(); err != nil {
		return err
	}
	r, err := readRequest(cmd, path)
	if err != nil {
		return err
	}
	request := &verifier.Request{HTTP: r, Message: httpsig.Received(r, r.URL.Scheme), Now: time.Now(), History: &verifier.History{}}
	if cmd.Flags().Changed("at") {
		request.Now = time.Unix(o.at, 0)
	}
	e := explain.Of(o.verifier, request)
	if o.json {
		err = PrintJSON(cmd.OutOrStdout(), e)
	} else {
		err = describeExplanation(e).print(cmd)
	}
	if err == nil && e.Status != verifier.Verified {
		err = fmt.Errorf("the request is %s%s", e.Status, flagHints[e.Reason])
		if o.fetchErr != nil {
			err = fmt.Errorf("%w; the fetch failed with: %s", err, Printable(o.fetchErr.Error()))
		}
	}
	return err
}

// flagHints are for the failures that may lie in how the command was run.
var flagHints = map[verifier.Reason]string{
	verifier.Expired:              "; to verify it as of when it was sent, pass its created time as --at",
	verifier.DirectoryUnavailable: "; a directory on a private network needs --allow-networks, and perhaps --ca-file",
	verifier.BadDigest:            "; see that the paste has the body (curl -v prints none) and its Content-Length, without which a final newline counts",
	verifier.TestKey:              "; --allow-test-keys accepts this key",
	verifier.LifetimeTooLong:      "; --max-lifetime raises the limit",
}

// trustFile pins the keys, so that the verdict vouches for no agent's URL.
func (o *explainOptions) trustFile() error {
	set, err := readKeys(o.key)
	if err != nil {
		return err
	}
	for _, key := range set.Keys {
		o.verifier.Pinned = append(o.verifier.Pinned, verifier.Pinned{Key: key})
	}
	o.trustAnyAgent(func(_ context.Context, _ agents.URL, q directory.Query) (*keys.Key, error) {
		if key := set.Find(q.KeyID); key != nil {
			return key, nil
		}
		return nil, fmt.Errorf("%w (%s stands in for that set)", directory.ErrUnknownKey, o.key)
	})
	return nil
}

// trustDirectories fetches as discovery does, since whoever wrote the request chose the URL.
func (o *explainOptions) trustDirectories() error {
	var options directory.Options
	for _, text := range o.networks {
		network, err := netip.ParsePrefix(text)
		if err != nil {
			return fmt.Errorf("--allow-networks: %q is not a range such as 10.0.0.0/8", text)
		}
		options.AllowNetworks = append(options.AllowNetworks, network)
	}
	roots, err := rootsWith(o.caFile)
	if err != nil {
		return err
	}
	options.Roots = roots
	fetcher := directory.NewFetcher(options)
	pool := directory.NewDiscovered()
	o.trustAnyAgent(func(ctx context.Context, url agents.URL, q directory.Query) (*keys.Key, error) {
		key, err := pool.FindKey(ctx, fetcher, url, q)
		if set := pool.Sets(url.ID)[url.String()]; set != nil {
			o.fetchErr = cmp.Or(o.fetchErr, set.Status().Err)
		}
		return key, err
	})
	return nil
}

func (o *explainOptions) trustAnyAgent(find func(ctx context.Context, url agents.URL, q directory.Query) (*keys.Key, error)) {
	o.verifier.Unlisted = func(_ context.Context, url agents.URL) (*verifier.Agent, error) {
		return &verifier.Agent{URL: url, Keys: func(ctx context.Context, q directory.Query) (*keys.Key, error) {
			return find(ctx, url, q)
		}}, nil
	}
}

func readRequest(cmd *cobra.Command, path string) (*http.Request, error) {
	file, err := open(cmd, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := textfile.ReadAll(file, digest.MaxShare)
	if err != nil {
		return nil, fmt.Errorf("reading the request: %w", err)
	}
	return explain.ParseRequest(string(text))
}

func describeExplanation(e *explain.Explanation) *lines {
	out := &lines{}
	for _, row := range [][2]string{
		{"Request", e.Request}, {"Status", string(e.Status)}, {"Reason", string(e.Reason)}, {"Detail", e.Detail},
		{"Cause", e.Cause}, {"Agent", e.Agent}, {"Key", e.KeyID},
	} {
		if row[1] != "" {
			out.add("%-8s %s", row[0]+":", row[1])
		}
	}
	for _, s := range e.Signatures {
		out.add("")
		out.add("Signature %s:", s.Label)
		for _, c := range s.Checks {
			if c.Passed {
				out.add("  pass  %s", c.Name)
			} else {
				out.add("  FAIL  %s: %s", c.Name, s.Detail)
			}
		}
		if s.Mistake != "" {
			out.add("        it would have matched but for this mistake: %s", s.Mistake)
		}
		if s.Base != "" {
			out.add("")
			out.add("Signature base of %s:", s.Label)
			for line := range strings.SplitSeq(s.Base, "\n") {
				out.add("%s", line)
			}
		}
	}
	return out
}
