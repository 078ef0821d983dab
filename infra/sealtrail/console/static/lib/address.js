// Writes the addresses of views and of the API.

/** @typedef {Record<string, string | number | boolean | string[] | null | undefined>} Query */

/** Empty values are left out, and a list repeats its name. @param {string} path @param {Query} query */
export function url(path, query = {}) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    for (const item of [value].flat()) if (item || item === 0) search.append(name, String(item));
  }
  return search.size ? `${path}?${search}` : path;
}
