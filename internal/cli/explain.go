package cli

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/explain"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

type explainOptions struct {
	config      verifier.Config
	key, caFile string
	networks    []string
	at          int64
	json        bool
}

func explainCommand() *cobra.Command {
	o := explainOptions{config: verifier.Config{Hosts: []string{"*"}, AllowHTTP: true, Discover: true, Nonce: verifier.NonceIgnore}}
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
	flags.DurationVar(&o.config.MaxLifetime, "max-lifetime", verifier.DefaultMaxLifetime, "the most that expires may be after created")
	flags.BoolVar(&o.config.AllowTestKeys, "allow-test-keys", false, "accept the example keys of RFC 9421")
	flags.BoolVar(&o.json, "json", false, "print JSON")
	return cmd
}

func (o *explainOptions) run(cmd *cobra.Command, path string) error {
	store, err := o.openStore()
	if err != nil {
		return err
	}
	defer store.Close()
	o.config.Store = store
	if cmd.Flags().Changed("at") {
		o.config.Now = func() time.Time { return time.Unix(o.at, 0) }
	}
	v, err := verifier.New(o.config)
	if err != nil {
		return err
	}
	r, err := readRequest(cmd, path)
	if err != nil {
		return err
	}
	trace := v.Trace(r, new(verifier.History))
	e := explain.Of(trace)
	if o.json {
		err = PrintJSON(cmd.OutOrStdout(), e)
	} else {
		err = describeExplanation(e).print(cmd)
	}
	if err == nil && e.Status != verifier.Verified {
		err = fmt.Errorf("the request is %s%s", e.Status, flagHints[e.Reason])
		for _, source := range append(store.Sources(), store.Unnamed(trace.Verdict.Claim.Agent)...) {
			if source.Err != nil {
				err = fmt.Errorf("%w; the fetch failed with: %s", err, Printable(source.Err.Error()))
			}
		}
	}
	return err
}

// flagHints are for the failures that may lie in how the command was run.
var flagHints = map[reason.Reason]string{
	reason.Expired:              "; to verify it as of when it was sent, pass its created time as --at",
	reason.DirectoryUnavailable: "; a directory on a private network needs --allow-networks, and perhaps --ca-file",
	reason.BadDigest:            "; see that the paste has the body (curl -v prints none) and its Content-Length, without which a final newline counts",
	reason.TestKey:              "; --allow-test-keys accepts this key",
	reason.LifetimeTooLong:      "; --max-lifetime raises the limit",
}

// openStore fetches as discovery does, since whoever wrote the request chose the URL. With --key,
// the file's keys are pinned, so that the verdict vouches for no URL, and they stand in for every key set.
func (o *explainOptions) openStore() (*verifier.Store, error) {
	config := verifier.StoreConfig{CAFile: o.caFile, Paused: true, Logger: slog.New(slog.DiscardHandler)}
	for _, text := range o.networks {
		network, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("--allow-networks: %q is not a range such as 10.0.0.0/8", text)
		}
		config.AllowNetworks = append(config.AllowNetworks, network)
	}
	if o.key != "" {
		set, err := readKeys(o.key)
		if err != nil {
			return nil, err
		}
		text, err := keys.MarshalSet(set.Keys)
		if err != nil {
			return nil, err
		}
		o.config.Bots, config.Transport = []verifier.Bot{{Name: "key", Keys: string(text)}}, standIn(text)
	}
	return verifier.NewStore(config)
}

// standIn answers every fetch with one key set.
type standIn []byte

func (s standIn) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(s))}, nil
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
