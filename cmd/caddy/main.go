// Caddy is the standard Caddy with the web_bot_auth plugin, for building without xcaddy.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddy-web-bot-auth/webbotauth"
)

func main() { caddycmd.Main() }
