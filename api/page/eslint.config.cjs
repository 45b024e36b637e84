// scripts/lint installs ESLint outside the repository, where only require can find it.
const js = require("@eslint/js");

module.exports = [
  // tsc knows the browser's globals, and reports an undefined name.
  { files: ["**/static/*.js"], rules: { ...js.configs.recommended.rules, "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } },
];
