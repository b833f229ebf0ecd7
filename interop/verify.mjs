// Reads a list of {library, jwk, alg, url, headers, response} and prints "verified" or the error for each.
// The headers are those of a GET of the URL, or of its response.
import { createPublicKey } from "node:crypto";
import { json } from "node:stream/consumers";
import { verify as verifyAnyTag } from "http-message-sig";
import { createVerifier, httpbis } from "http-message-signatures";
import { validateNonce, verify } from "web-bot-auth";
import { verifierFromJWK } from "web-bot-auth/crypto";

const libraries = {
  async "web-bot-auth"({ jwk, url, headers, response }) {
    const verifier = await verifierFromJWK(jwk.kty === "RSA" ? { ...jwk, alg: "PS512" } : jwk);
    if (response) {
      // web-bot-auth itself takes only the tag of requests; this is the package that it verifies with.
      return verifyAnyTag({ request: new Request(url), response: new Response(null, { headers }) }, verifier);
    }
    await verify(new Request(url, { headers }), (data, signature, params) => {
      if (!validateNonce(params.nonce)) throw new Error("invalid nonce");
      return verifier(data, signature, params);
    });
  },

  async "http-message-signatures"({ jwk, alg, url, headers, response }) {
    const key = { algs: [alg], verify: createVerifier(createPublicKey({ key: jwk, format: "jwk" }), alg) };
    const config = { keyLookup: async ({ keyid }) => (keyid === jwk.kid ? key : null) };
    const valid = response
      ? await httpbis.verifyMessage(config, { status: 200, headers }, { method: "GET", url, headers: {} })
      : await httpbis.verifyMessage(config, { method: "GET", url, headers });
    if (!valid) throw new Error("invalid signature");
  },
};

const jobs = await json(process.stdin);
const outcomes = jobs.map((job) => libraries[job.library](job).then(() => "verified", (error) => error.message));
console.log(JSON.stringify(await Promise.all(outcomes)));
