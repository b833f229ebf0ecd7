package keys

// Parse is what Read does with a file's text.
var Parse = parseFile
