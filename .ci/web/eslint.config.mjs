import css from "@eslint/css";
import js from "@eslint/js";

export default [
  // tsc finds undefined names, and knows the browser's.
  { files: ["**/*.js"], rules: { ...js.configs.recommended.rules, "no-undef": "off", eqeqeq: "error" } },
  {
    files: ["**/*.css"],
    language: "css/css",
    plugins: { css },
    rules: {
      ...css.configs.recommended.rules,
      "css/no-invalid-properties": ["error", { allowUnknownVariables: true }],
      "css/use-baseline": ["error", { available: "newly" }],
    },
  },
];
