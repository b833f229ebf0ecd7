package webbotauth

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/cli"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "web-bot-auth",
		Short: "Makes keys, signs requests, and explains Web Bot Auth verdicts",
		CobraFunc: func(cmd *cobra.Command) {
			cmd.AddCommand(cli.Commands()...)
			cmd.AddCommand(statusCommand(), refreshCommand())
		},
	})
}

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Shows the running server's agents, keys and verdicts",
		Long: `Shows each agent's keys, their freshness, the last fetch error and the verdict counts, and
the unlisted agents that requests most often claim to be. It asks the admin API.`,
		Example: "  caddy web-bot-auth status\n  caddy web-bot-auth status --json --address localhost:2019",
		Args:    cobra.NoArgs,
	}
	api := newAdminClient(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		_, err := api.show(cmd.OutOrStdout(), http.MethodGet, statusPath)
		return err
	}
	return cmd
}

func refreshCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "refresh [NAME]",
		Short: "Makes the running server fetch key sets now",
		Long: `Fetches the keys of the agent with this name or URL, or the registry with this source. With
no name it fetches every named agent in use, and every registry. The exit status is 1 if a fetch failed.`,
		Example: "  caddy web-bot-auth refresh chatgpt",
		Args:    cobra.MaximumNArgs(1),
	}
	api := newAdminClient(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := api.show(cmd.OutOrStdout(), http.MethodPost, refreshPath+"?"+url.Values{"name": args}.Encode())
		if err == nil && len(s.problems()) > 0 {
			err = errors.New("a fetch failed")
		}
		return err
	}
	return cmd
}

type adminClient struct {
	address, config, adapter string
	json                     bool
}

func newAdminClient(cmd *cobra.Command) *adminClient {
	c := &adminClient{}
	cmd.Flags().StringVar(&c.address, "address", "", "address of the admin API, if it is not the default")
	cmd.Flags().StringVarP(&c.config, "config", "c", "", "config file to take that address from")
	cmd.Flags().StringVarP(&c.adapter, "adapter", "a", "", "adapter for the config file")
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON")
	return c
}

// show prints the status that the admin API answers with.
func (c *adminClient) show(w io.Writer, method, uri string) (*status, error) {
	address, err := caddycmd.DetermineAdminAPIAddress(c.address, nil, c.config, c.adapter)
	if err != nil {
		return nil, err
	}
	resp, err := caddycmd.AdminAPIRequest(address, method, uri, nil, nil)
	if err != nil {
		return nil, fmt.Errorf("asking the admin API at %s: %w", address, err)
	}
	defer resp.Body.Close()
	s := new(status)
	if err := json.NewDecoder(resp.Body).Decode(s); err != nil {
		return nil, fmt.Errorf("reading the admin API's answer: %w", err)
	}
	if c.json {
		return s, cli.PrintJSON(w, s)
	}
	_, err = w.Write(s.table())
	return s, err
}

func (s *status) table() []byte {
	var out bytes.Buffer
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = cli.Printable(cell) // errors quote what other servers sent
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	row("NAME", "SOURCE", "STATE", "KEYS", "VERDICTS")
	for _, a := range s.Agents {
		thumbprints := []string{"-"}
		for i, key := range a.Keys {
			thumbprints = append(thumbprints[:i], key.Thumbprint)
		}
		row(cmp.Or(a.Name, a.URL), a.Source, a.describe(), thumbprints[0], describeCounts(a.Verdicts))
		for _, thumbprint := range thumbprints[1:] {
			row("", "", "", thumbprint, "")
		}
	}
	if len(s.Registries) > 0 {
		row()
		row("REGISTRY", "STATE", "ENTRIES")
		for _, r := range s.Registries {
			row(r.Source, r.describe(), fmt.Sprint(r.Entries))
		}
	}
	if problems := s.problems(); len(problems) > 0 {
		row()
		row("LAST ERRORS")
		for _, problem := range problems {
			row(problem)
		}
	}
	if len(s.UnlistedClaims) > 0 {
		row()
		row("UNLISTED AGENTS (claims, not proof)", "REQUESTS, AT LEAST")
		for _, c := range s.UnlistedClaims {
			row(c.Agent, fmt.Sprint(c.Count))
		}
	}
	_ = w.Flush() // into memory
	return out.Bytes()
}

func (s *status) problems() (problems []string) {
	for _, a := range s.Agents {
		if a.LastError != "" {
			problems = append(problems, cmp.Or(a.Name, a.URL)+": "+a.LastError)
		}
	}
	for _, r := range s.Registries {
		if r.LastError != "" {
			problems = append(problems, r.Source+": "+r.LastError)
		}
	}
	return problems
}

func (f fetchStatus) describe() string {
	if f.State == stateFresh || f.State == stateStale {
		return fmt.Sprintf("%s for %v", f.State, time.Until(f.FreshUntil).Abs().Round(time.Second))
	}
	return string(f.State)
}

func describeCounts(counts map[string]uint64) string {
	if len(counts) == 0 {
		return "-"
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s=%d", name, counts[name]))
	}
	return strings.Join(parts, " ")
}
