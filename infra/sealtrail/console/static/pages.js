// The console's pages, in the order of the navigation. Each is a module in pages/ that exports `show`.

/** @type {import("./lib/router.js").Page[]} */
export const PAGES = [];
