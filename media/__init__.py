"""Files in and out: frames, shots, sound, subtitles and clips."""
