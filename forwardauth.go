package webbotauth

import (
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
	"github.com/caddy-web-bot-auth/webbotauth/internal/site"
)

var (
	errUndescribed    = errors.New("web_bot_auth: " + site.Undescribed.Detail)
	errRobotsMethod   = errors.New("web_bot_auth: robots.txt takes only GET and HEAD")
	errNoRobots       = errors.New("web_bot_auth: the robots option is not set")
	errRobotsUnloaded = errors.New("web_bot_auth: robots.txt has not loaded")
)

// answerSubrequest tells another proxy what to do with the request that it describes: 200 with the
// identity headers to pass it on, or else the refusal to give its client.
func (h *Handler) answerSubrequest(w http.ResponseWriter, r *http.Request, res *result) error {
	if method, target := h.server.Original(r); robots.IsRobotsTxt(target) {
		return h.answerRobots(w, r, method)
	}
	w.Header()["Cache-Control"] = []string{"no-store"}
	method, target, described := h.verifier.Target(r)
	if !described {
		return h.refuseUndescribed(r)
	}
	if h.rules != nil && h.decide(r, res, method, target) {
		return h.refuse(w, r, res)
	}
	h.identity.set(w.Header(), res.verdict)
	if !res.verdict.Verified() {
		h.challenge(w, r)
	}
	// Only the other proxy reads this answer, so it saves the work of the headers that are for clients.
	delete(w.Header(), "Server")
	w.Header()["Date"] = nil
	w.WriteHeader(http.StatusOK)
	return nil
}

// answerRobots serves the robots.txt that the other proxy routes here. A file that has not loaded
// gives 503, since a 404 would tell crawlers that they may fetch everything (RFC 9309, section 2.3.1.3).
func (h *Handler) answerRobots(w http.ResponseWriter, r *http.Request, method string) error {
	switch {
	case !httpsig.IsGetOrHead(method):
		w.Header().Set("Allow", "GET, HEAD")
		return caddyhttp.Error(http.StatusMethodNotAllowed, errRobotsMethod)
	case h.robots == nil:
		return caddyhttp.Error(http.StatusNotFound, errNoRobots)
	case !h.serveRobots(w, r):
		return caddyhttp.Error(http.StatusServiceUnavailable, errRobotsUnloaded)
	}
	return nil
}

// refuseUndescribed answers a proxy that is set up wrongly. A 200 would admit whatever it was asking about.
func (h *Handler) refuseUndescribed(r *http.Request) error {
	h.keystore.warnedUndescribed.Do(func() {
		h.keystore.logger.Warn("forward_auth refused a request: "+site.Undescribed.Detail+"; list the proxy in trusted_proxies, and have it send those headers",
			zap.String("remote_addr", r.RemoteAddr), zap.Bool("trusted_proxy", h.server.TrustsPeer(r)))
	})
	return caddyhttp.Error(http.StatusForbidden, errUndescribed)
}
