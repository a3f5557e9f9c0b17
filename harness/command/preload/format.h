#pragma once

// What the preloaded library and the process that runs the command agree on.

namespace gradparity::journal {

/// The scratch folder of one command. It holds the socket, the log and the saved files.
inline constexpr const char* kFolderVariable = "GRADPARITY_EXEC";
/// Folders whose changes stay, each with a slash at its end, joined by colons.
inline constexpr const char* kCachesVariable = "GRADPARITY_CACHES";
/// The folder of gradparity's sitecustomize.py.
inline constexpr const char* kStartupVariable = "GRADPARITY_STARTUP";

/// Files in the scratch folder. The library is a link, by whose path it finds that folder.
inline constexpr const char* kLibrary = "libgradparity-journal.so";
inline constexpr const char* kLog = "changes";
/// Variables that every process gets, whatever its parent has set: NAME=VALUE, each ended by a NUL.
inline constexpr const char* kEnvironment = "environment";

/// A record is one of these letters, an absolute path, a NUL, a second text and a NUL. It is
/// written before the change is tried.
enum Change : char {
  created = 'c',
  edited = 'e',          ///< The second text is the path of a copy.
  removed = 'r',         ///< The second text is the path of a hard link or a copy.
  removed_link = 'l',    ///< The second text is what the symbolic link held.
  removed_folder = 'f',  ///< The second text is its mode, in decimal.
  moved = 'm'            ///< The second text is the new path.
};

}  // namespace gradparity::journal
