package status

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/cli"
)

// Commands returns the subcommands that ask a running server.
func Commands() []*cobra.Command { return []*cobra.Command{statusCommand(), refreshCommand()} }

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Shows the running server's bots, their proofs and their verdicts",
		Long: `Shows a line for each bot, with the state of its keys and lists and its verdict counts. Then it
shows the replay store, the fetches that are failing, and the unlisted agents that requests most often
claim to be. With a name, it shows that bot's proofs, its counts and its last failures. It asks the admin API.`,
		Example: "  caddy web-bot-auth status\n  caddy web-bot-auth status googlebot\n  caddy web-bot-auth status --json --address localhost:2019",
		Args:    cobra.MaximumNArgs(1),
	}
	api := newAdminClient(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		render := (*Status).overview
		if len(args) > 0 {
			render = (*Status).details
		}
		_, err := api.show(cmd.OutOrStdout(), http.MethodGet, Path, args, render)
		return err
	}
	return cmd
}

func refreshCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "refresh [NAME]",
		Short: "Makes the running server fetch keys and lists now",
		Long: `Fetches the keys and lists of the bot with this name or URL, or the registry with this source, and
reads their files again. With no name it does so for all that are in use. The exit status is 1 if a fetch failed.`,
		Example: "  caddy web-bot-auth refresh chatgpt",
		Args:    cobra.MaximumNArgs(1),
	}
	api := newAdminClient(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := api.show(cmd.OutOrStdout(), http.MethodPost, RefreshPath, args, (*Status).refreshed)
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
func (c *adminClient) show(w io.Writer, method, path string, names []string, render func(*Status, *table)) (*Status, error) {
	address, err := caddycmd.DetermineAdminAPIAddress(c.address, nil, c.config, c.adapter)
	if err != nil {
		return nil, err
	}
	resp, err := caddycmd.AdminAPIRequest(address, method, path+"?"+url.Values{"name": names}.Encode(), nil, nil)
	if err != nil {
		return nil, fmt.Errorf("asking the admin API at %s: %w", address, err)
	}
	defer resp.Body.Close()
	s := new(Status)
	if err := json.NewDecoder(resp.Body).Decode(s); err != nil {
		return nil, fmt.Errorf("reading the admin API's answer: %w", err)
	}
	if c.json {
		return s, cli.PrintJSON(w, s)
	}
	t := newTable(w)
	render(s, t)
	return s, t.Flush()
}
