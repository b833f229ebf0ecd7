// Reads a list of {library, jwk, alg, url, agent, member} and prints the headers that sign each request.
import { createPrivateKey } from "node:crypto";
import { json } from "node:stream/consumers";
import { createSigner, httpbis } from "http-message-signatures";
import { generateNonce, helpers, jwkToKeyID, signatureHeaders } from "web-bot-auth";
import { signerFromJWK } from "web-bot-auth/crypto";

const created = new Date();
const expires = new Date(created.getTime() + 300_000);

const libraries = {
  async "web-bot-auth"({ jwk, url, agent, member }) {
    const headers = { "Signature-Agent": agent };
    const signer = await signerFromJWK(jwk.kty === "RSA" ? { ...jwk, alg: "PS512" } : jwk);
    const components = member && ["@authority", { name: "signature-agent", parameters: new Map([["key", member]]) }];
    return { ...headers, ...(await signatureHeaders(new Request(url, { headers }), signer, { created, expires, components })) };
  },

  async "http-message-signatures"({ jwk, alg, url, agent, member }) {
    const keyid = await jwkToKeyID(jwk, helpers.WEBCRYPTO_SHA256, helpers.BASE64URL_DECODE);
    const config = {
      key: createSigner(createPrivateKey({ key: jwk, format: "jwk" }), alg, keyid),
      name: "sig1",
      fields: ["@method", "@authority", "@path", "@query", member ? `signature-agent;key="${member}"` : "signature-agent"],
      params: ["created", "expires", "keyid", "alg", "nonce", "tag"],
      paramValues: { created, expires, nonce: generateNonce(), tag: "web-bot-auth" },
    };
    return (await httpbis.signMessage(config, { method: "GET", url, headers: { "Signature-Agent": agent } })).headers;
  },
};

const jobs = await json(process.stdin);
console.log(JSON.stringify(await Promise.all(jobs.map((job) => libraries[job.library](job)))));
