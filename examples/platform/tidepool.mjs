// Calls to Tidepool's API. The token stays in this process.

const { TIDEPOOL_TOKEN, TIDEPOOL_URL: url = "http://127.0.0.1:7200" } = process.env;
if (!TIDEPOOL_TOKEN) throw new Error("set TIDEPOOL_TOKEN to a token of Tidepool's");

export const TIDEPOOL_URL = url;

/** An error with a message for the learner. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{message: string, runnerId?: string}} body
   */
  constructor(status, { message, runnerId }) {
    super(message);
    this.status = status;
    this.runnerId = runnerId;
  }
}

/** @type {(method: string, path: string, body?: object) => Promise<Response>} */
export const request = async (method, path, body) => {
  const options = { method, headers: { authorization: `Bearer ${TIDEPOOL_TOKEN}` }, body: JSON.stringify(body) };
  const response = await fetch(`${url}/api/v1/${path}`, options).catch(() => {
    throw new Refusal(503, { message: "The lab's server is out of reach. Try again in a moment." });
  });
  if (!response.ok) throw new Refusal(response.status, await response.json());
  return response;
};

/** @type {(method: string, path: string, body?: object) => Promise<any>} */
export const call = async (method, path, body) => {
  const response = await request(method, path, body);
  return response.status === 204 ? null : response.json();
};

/**
 * For `catch`: turns a refusal with one of these statuses into null.
 * @type {(...statuses: number[]) => (error: unknown) => null}
 */
export const except =
  (...statuses) =>
  (error) => {
    if (error instanceof Refusal && statuses.includes(error.status)) return null;
    throw error;
  };
