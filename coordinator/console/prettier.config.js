// htm drops the white space around a line break, so reflowing a template would join words.
export default { printWidth: 120, embeddedLanguageFormatting: "off" };
