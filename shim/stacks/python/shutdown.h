// Stops Python frames from being read once the interpreter shuts down, because it then frees the
// frames of daemon threads that may be in a hook. An atexit callback, which runs before that, bars
// new readers and waits for the present ones. Interpreter calls this on any thread, with no lock.
#pragma once

namespace cumemshim {

// Has the atexit callback do this first, with the GIL held and while modules still have their
// globals.
void SetPythonExitWork(void (*work)());
// Has the atexit callback registered, once. The interpreter must be running, but the GIL is not
// needed.
void WatchForPythonShutdown();

// If is_allowed(), the interpreter does not free this thread's frames until the end of the scope.
class PythonReading {
 public:
  PythonReading();
  PythonReading(const PythonReading&) = delete;
  PythonReading& operator=(const PythonReading&) = delete;
  ~PythonReading();

  bool is_allowed() const;

 private:
  const bool is_counted_;
};

// Says that this thread keeps the GIL until the end of the scope. The interpreter cannot shut down
// meanwhile, so a PythonReading there need not be counted.
class GilIsHeld {
 public:
  GilIsHeld();
  GilIsHeld(const GilIsHeld&) = delete;
  GilIsHeld& operator=(const GilIsHeld&) = delete;
  ~GilIsHeld();

 private:
  const bool was_held_;
};

}  // namespace cumemshim
