import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["build/", "**/dist/", ".venv/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.nodeBuiltin },
    rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error", strict: ["error", "safe"] },
  },
  { files: ["**/*.js"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
  { files: ["bindings/python/**/*.mjs"], languageOptions: { globals: globals.browser } },
  {
    files: ["bindings/web/lib/**", "samples/web/**", "tests/web/**", "benchmarks/race_web.mjs"],
    languageOptions: { globals: globals.browser },
  },
];
