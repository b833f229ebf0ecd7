# Prometheus alert rules for web_bot_auth. The first three fire before any bot is refused.
groups:
  - name: web_bot_auth
    rules:
      - alert: BotSourceFailing
        expr: max by (instance, name, source) (caddy_web_bot_auth_source_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.source }} source cannot be fetched or read. Run: caddy web-bot-auth status {{ $labels.name }}"
      - alert: BotNonceShareFilling
        expr: caddy_web_bot_auth_nonce_share_fill_ratio > 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has used over 80% of its room for nonces. At 100% its signatures stop verifying."
      - alert: BotReplayStoreDown
        expr: caddy_web_bot_auth_replay_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis cannot record nonces, so signatures with a nonce will not verify."
      - alert: BotSourceUnusable
        expr: caddy_web_bot_auth_source_failing{usable="false"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A {{ $labels.source }} source has no usable copy. Run: caddy web-bot-auth status {{ $labels.name }}"
      - alert: BotClientAddressUnknown
        expr: sum by (instance) (increase(caddy_web_bot_auth_verdicts_total{reason="unknown_client"}[1h])) > 10 unless sum by (instance) (increase(caddy_web_bot_auth_verified_total{method=~"address|dns"}[1h])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No crawler is being verified by its address. A proxy or CDN may be missing from trusted_proxies."
